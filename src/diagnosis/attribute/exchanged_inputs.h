// Inputs that reached the target in each other's places.
#pragma once

#include <optional>

#include "diagnosis/attribute/evidence.h"

namespace layerdiff {

/// Looks for another order of the inputs that a dump does not hold, under which every layer passes.
/// Returns, for each input that it moves, the input whose values the target had there.
std::optional<NameMap> find_exchanged_inputs(const Evidence& evidence);

}  // namespace layerdiff
