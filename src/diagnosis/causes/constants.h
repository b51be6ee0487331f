// Finding and naming the constant that a cause is about.
#pragma once

#include <optional>
#include <string>

#include "diagnosis/causes/causes.h"

namespace layerdiff {

struct Constant {
  std::string description;  ///< Such as "the variance 'bn.var'".
  double size = 0;
};

/// As text. The usual four digits would turn 32767 or the end of fp16 into something else.
std::string in_full(double x);

/// The float constant of the layer that reaches the largest finite magnitude.
std::optional<Constant> largest_constant(const Suspect& suspect);
/// The smallest of the layer's epsilons and constants of one element, other than zero.
std::optional<Constant> smallest_scalar(const Suspect& suspect);

}  // namespace layerdiff
