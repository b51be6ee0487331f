// The inner loop of `excess_of`, for finite floats.
#pragma once

#include "ops/number_rules.h"
#include "tensor/blocks.h"

namespace layerdiff {

/// Over a block. An element's ratio is its error over what is allowed for it.
struct RatioSums {
  double signal = 0;      ///< Of the squares of the expected values.
  double allowed = 0;     ///< Of the squares of what is allowed, which is at least one rounding.
  double allowances = 0;  ///< Of the allowances as they were given.
  double counted = 0;     ///< The elements that could be wrong.
  double squares = 0;     ///< Of the ratios.
  double peak = 0;        ///< The largest ratio.
  double largest = 0;     ///< The largest expected magnitude.
};

/// The blocks are padded with zeros to whole lanes. Fills `ratios`.
RatioSums sum_ratios(const Rounding& rounding, const Block<>& expected, const Block<>& allowances,
                     const Block<>& actual, size_t count, Block<>& ratios);

}  // namespace layerdiff
