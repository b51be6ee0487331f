// Naming a cause by experiment.
#pragma once

#include <optional>
#include <string>

#include "diagnosis/judge/judgement.h"
#include "diagnosis/judge/layer_result.h"

namespace layerdiff {

struct TargetRun;

/// The id of a cause that was not found, or not looked for.
inline constexpr const char* kUnknownCause = "unknown";
inline constexpr const char* kClampedByConverter = "clamped_constant";
inline constexpr const char* kInfiniteConstant = "infinite_constant";
inline constexpr const char* kIgnoredAttribute = "ignored_attribute";

struct Cause {
  std::string id = kUnknownCause;
  std::string text;
  bool confirmed = false;  ///< Recomputing the layer this way reproduces the target's values.
  std::string remedy;      ///< Set where the usual one for its id would not suit the layer.
};

/// A blamed layer, with the tensor that its replay fails to give.
struct Suspect {
  const Replayer& replayer;
  const Layer& layer;
  const Judgement& judgement;
  const Tensor& actual;
  Tensor slack;  ///< The allowance, if any, that `actual` brings with it.
};

/// Tries every hypothesis on every node of the layer.
Cause explain_fault(const Suspect& suspect);
/// For a layer that is right for its format. `target` shows which tensors it quantises.
Cause explain_loss(const Suspect& suspect, const std::optional<Loss>& loss,
                   const TargetRun* target = nullptr);

/// What to do about a cause, in plain words. Nothing if its id says too little.
std::optional<std::string> remedy_for_cause(const std::string& id);

}  // namespace layerdiff
