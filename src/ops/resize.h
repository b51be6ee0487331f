// What interpolating operators share.
#pragma once

#include <cstdint>

namespace layerdiff {

/// One of the elements that an interpolation mixes.
struct Weighted {
  int64_t source;
  double weight;
};

/// Keys's cubic kernel at distance `d`, with the coefficient `a`.
double cubic(double d, double a);

}  // namespace layerdiff
