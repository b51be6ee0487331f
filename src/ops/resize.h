// What interpolating operators share.
#pragma once

#include <cstdint>

namespace layerdiff {

/// No model has this attribute. An experiment sets it to 1 on a nearest Resize, which then rounds
/// its scale and its coordinates to fp32, as many kernels do.
inline constexpr const char* kCoordinatesInFp32 = "layerdiff.coordinates_in_fp32";

/// One of the elements that an interpolation mixes.
struct Weighted {
  int64_t source;
  double weight;
};

/// Keys's cubic kernel at distance `d`, with the coefficient `a`.
double cubic(double d, double a);

}  // namespace layerdiff
