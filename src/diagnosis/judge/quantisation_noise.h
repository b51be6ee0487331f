// A quantised layer's error against the noise that quantising it causes.
#pragma once

#include <string_view>

#include "diagnosis/measure/excess.h"
#include "diagnosis/measure/replay.h"

namespace layerdiff {

/// Stands in a judgement's `variant` if the layer is so far from its replay that only its untapped
/// quantisers explain that, and so they could hide a small fault.
inline constexpr std::string_view kUntappedQuantisers = "untapped_quantisers";

bool has_16_bit_codes(const Graph& graph, const Layer& layer);

/// Each untapped quantiser widens the allowance, soon past any use. But two correct runs can differ
/// only by how they round, so they are no further apart than twice what rounding costs one of them.
/// Returns the error over that limit. `fused` is a second legitimate result, if there is one.
double against_quantisation_noise(const Replayer& replayer, const Layer& layer,
                                  const Tensor& expected, const Tensor& actual,
                                  const Tensor& fused = {});

/// Judges a float layer as if its inputs, weights and result had each been rounded to 7 or 8 bits
/// of their own range.
Excess against_8_bit_noise(const Replayer& replayer, const Layer& layer);

}  // namespace layerdiff
