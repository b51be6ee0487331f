#pragma once

#include <cstddef>

namespace layerdiff {

/// Over a run of pairs. They are not finite if an element is not.
struct PairSums {
  double reference_squares = 0;
  double target_squares = 0;
  double products = 0;
  double error_squares = 0;
  double error_sum = 0;
  double largest_error = 0;
  double different = 0;
};

/// `count` is a multiple of kSumLanes.
PairSums sum_pairs(const float* reference, const float* target, size_t count);
PairSums sum_pairs(const double* reference, const double* target, size_t count);

}  // namespace layerdiff
