// How far two sets of scores lead to the same decisions.
#pragma once

#include <cstdint>

#include "tensor/tensor.h"

namespace layerdiff {

/// Sums over rows of scores, so that those of several samples add up.
struct Agreement {
  int64_t rows = 0;
  int64_t top1 = 0;  ///< Rows in which no class beats the reference's best on the target.
  int64_t top5 = 0;  ///< Rows in which fewer than five do.
  double kl = 0;     ///< KL(softmax(reference) || softmax(target)), in nats.

  void merge(const Agreement& other);
};

/// The classes are the last axis. A row with a NaN disagrees, and its divergence is infinite.
Agreement agreement(const Tensor& reference, const Tensor& target);

}  // namespace layerdiff
