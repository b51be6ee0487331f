#pragma once

#include <cstdint>

#include "tensor/tensor.h"

namespace layerdiff {

/// Everything that the metrics need to know about two tensors. Statistics of several samples merge
/// into those of the samples laid end to end.
///
/// The sums cover the pairs in which both numbers are finite. They are long doubles for their
/// range, since float64 tensors can have squares that no double holds.
struct Statistics {
  int64_t count = 0;
  int64_t finite = 0;     ///< Pairs of finite numbers.
  int64_t different = 0;  ///< Pairs that are not equal. Two NaNs count as equal.
  int64_t broken = 0;     ///< Different pairs with a NaN or an infinity in them.
  int64_t reference_nan = 0;
  int64_t reference_inf = 0;
  int64_t target_nan = 0;
  int64_t target_inf = 0;
  bool shapes_differ = false;

  long double reference_squares = 0;
  long double target_squares = 0;
  long double products = 0;
  long double error_squares = 0;
  long double error_sum = 0;

  struct Worst {
    double error = 0;
    Ints index;
    double reference = 0;
    double target = 0;
  } worst;  ///< The first element with the largest absolute error.

  /// The tensors disagree in a way that no number measures.
  [[nodiscard]] bool incomparable() const { return shapes_differ || broken > 0; }
  void merge(const Statistics& other);
};

/// One pass over both tensors, which may have different element types.
Statistics compare(const Tensor& reference, const Tensor& target);

}  // namespace layerdiff
