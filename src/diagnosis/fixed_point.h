// The liberties that correct fixed-point hardware takes with a quantised graph. Each was measured
// on Qualcomm's HTP emulator.
#pragma once

#include <functional>

#include "diagnosis/inspection.h"

namespace layerdiff {

/// A fixed-point multiplier has 15 bits, which shows in full only in 16-bit codes.
inline constexpr Requantisation kMultiplier{.steps = 0.06, .unit = 0x1p-14};

/// A legitimate way to compute a layer.
struct Liberty {
  const char* note;
  Arithmetic how;
  Alteration alteration;
  bool skips_quantisers = false;
};

/// Offers those that apply to this layer, the smallest first, until one `holds`.
bool any_fixed_point_liberty(const Replayer& replayer, const Layer& layer, const Arithmetic& plain,
                             const std::function<bool(const Liberty&)>& holds);

/// Each untapped quantiser widens the allowance, soon past any use. But two correct runs can differ
/// only by how they round, so they are no further apart than twice what rounding costs one of them.
/// Returns the error over that limit.
double against_quantisation_noise(const Replayer& replayer, const Layer& layer,
                                  const Tensor& expected, const Tensor& actual,
                                  const Tensor& variant = {});

/// Judges a float layer as if its inputs, weights and result had each been rounded to 7 or 8 bits
/// of their own range.
Excess against_8_bit_noise(const Replayer& replayer, const Layer& layer);

}  // namespace layerdiff
