#pragma once

#include <span>

namespace layerdiff {

struct Extremes {
  double largest_finite = 0;  ///< In magnitude.
  bool all_finite = true;
};

Extremes extremes_of(std::span<const float> values);
Extremes extremes_of(std::span<const double> values);

/// Highway's name for the instructions that these and its other loops use, such as "NEON".
const char* highway_target();

}  // namespace layerdiff
