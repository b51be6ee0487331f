#pragma once

#include <span>

namespace layerdiff {

struct Extremes {
  double largest_finite = 0;  ///< In magnitude.
  bool all_finite = true;
};

Extremes extremes_of(std::span<const float> values);
Extremes extremes_of(std::span<const double> values);

}  // namespace layerdiff
