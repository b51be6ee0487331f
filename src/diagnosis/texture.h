// What an error looks like. Rounding noise is everywhere and follows nothing; faults have a
// pattern.
#pragma once

#include <string>

#include "ops/number_rules.h"

namespace layerdiff {

struct Texture {
  double gain = 0;     ///< The share of the squared error that one factor on the result explains.
  double offsets = 0;  ///< The share that one offset for each channel explains, beyond chance.
  double spread = 0;   ///< The share of elements that are off by more than their allowance.
};

Texture texture_of(const Value& expected, const Tensor& actual);

/// In words, where the errors sit: the border, one channel, the tail, single elements.
std::string locate_error(const Value& expected, const Tensor& actual, const Arithmetic& arithmetic);

}  // namespace layerdiff
