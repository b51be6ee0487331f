// The parts of `explain_loss` that have a file of their own.
#pragma once

#include "diagnosis/causes/causes.h"

namespace layerdiff {

/// For a layer whose quantisers account for its error. `target` may be null.
Cause explain_quantised(const Suspect& suspect, const Loss& loss, const TargetRun* target);
/// Set if the layer's rounding harms the outputs by tipping a later sign or comparison.
std::optional<Cause> explain_jump(const Suspect& suspect);

}  // namespace layerdiff
