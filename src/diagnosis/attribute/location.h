#pragma once

#include <string>

#include "ops/number_rules.h"

namespace layerdiff {

/// In words, where the errors sit: the border, one channel, the tail, single elements.
std::string locate_error(const Value& expected, const Tensor& actual, const Arithmetic& arithmetic);

}  // namespace layerdiff
