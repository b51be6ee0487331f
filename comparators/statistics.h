#pragma once

#include <cstdint>

#include "comparators/wide_sum.h"
#include "tensor/tensor.h"

namespace layerdiff {

/// Everything that the metrics need to know about two tensors. Statistics of several samples merge
/// into those of the samples laid end to end.
///
/// The sums cover the pairs in which both numbers are finite.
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

  WideSum reference_squares;
  WideSum target_squares;
  WideSum products;
  WideSum error_squares;
  WideSum error_sum;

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
