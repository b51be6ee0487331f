// Naming a cause by experiment.
#pragma once

#include "diagnosis/result.h"

namespace layerdiff {

/// A blamed layer, with the tensor that its replay fails to give.
struct Suspect {
  const Replayer& replayer;
  const Layer& layer;
  const Inspection& inspection;
  const Tensor& actual;
  Tensor slack;  ///< The allowance, if any, that `actual` brings with it.
};

/// Tries every hypothesis on every node of the layer.
Cause explain_fault(const Suspect& suspect);
/// For a layer that is right for its format.
Cause explain_loss(const Suspect& suspect, const std::optional<Loss>& loss);

/// What to do about it, in plain words.
std::string remedy_for(const Finding& finding);

}  // namespace layerdiff
