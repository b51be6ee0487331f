// Deviations that are real, but so small that they are remarks unless they harm the outputs.
#pragma once

#include <optional>
#include <string>

#include "diagnosis/judge/variants/attempt.h"

namespace layerdiff {

/// What a failing layer's deviation is, in words, if it is slight.
std::optional<std::string> slight_deviation(const Attempt& attempt);

/// The largest error, relative to its tensor, that can be slight in this format.
double largest_slight_error(const Format& format);

}  // namespace layerdiff
