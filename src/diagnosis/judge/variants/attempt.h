#pragma once

#include <optional>

#include "diagnosis/measure/excess.h"
#include "diagnosis/measure/replay.h"
#include "diagnosis/measure/texture.h"

namespace layerdiff {

/// How a layer passes under a variant.
struct Fit {
  Excess excess;
  Tensor fused;  ///< The variant's result, if it is a fused kernel that skips quantisers.
};

/// The plain kernel's attempt at a layer, in float64. It is what a variant starts from.
struct Attempt {
  Attempt(const Replayer& replayer, const Layer& layer, const Tensor& actual, const Tensor& slack);

  /// The layer's excess if it is computed this way. Nothing if it cannot be, or if that changes how
  /// many elements can be judged.
  [[nodiscard]] std::optional<Excess> excess_with(const Arithmetic& how,
                                                  const Alteration& alteration = {}) const;
  /// The same, but nothing unless the layer then passes.
  [[nodiscard]] std::optional<Fit> fit(const Arithmetic& how,
                                       const Alteration& alteration = {}) const;
  /// Whether the error looks no more orderly than `noise` does.
  [[nodiscard]] bool is_noise_like(const Texture& noise) const;
  [[nodiscard]] bool any_node(bool (*holds)(const Node&)) const;

  const Replayer& replayer;
  const Layer& layer;
  const Tensor& actual;
  const Tensor& slack;  ///< The allowance, if any, that `actual` brings with it.
  Value expected;
  Excess excess;
  bool narrow = false;  ///< The layer works in a 16-bit format.
  /// What a variant changes. It works in float64 unless the layer is narrow.
  Arithmetic plain;
  const Profile* profile;  ///< Whose constants the variants use.
};

bool any_node(const Graph& graph, const Layer& layer, bool (*holds)(const Node&));
/// Whether the node sums products, in any of the forms that ONNX and its runtimes have.
bool multiplies(const Node& node);

}  // namespace layerdiff
