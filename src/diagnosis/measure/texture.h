// What an error looks like. Rounding noise is everywhere and follows nothing; faults have a
// pattern.
#pragma once

#include "ops/number_rules.h"

namespace layerdiff {

struct Texture {
  double gain = 0;     ///< The share of the squared error that one factor on the result explains.
  double offsets = 0;  ///< The share that one offset for each channel explains, beyond chance.
  double spread = 0;   ///< The share of elements that are off by more than their allowance.

  /// Whether this error, of `count` elements, looks no more orderly than `noise` does.
  [[nodiscard]] bool is_like(const Texture& noise, int64_t count) const;
};

/// Chosen: noise that fails a layer puts at least this share of its elements over their allowance.
inline constexpr double kSpreadOfNoise = 0.2;

/// Chosen: a gain, or offsets, explain less than this share of noise.
inline constexpr double kOrderlyShare = 0.25;

Texture texture_of(const Value& expected, const Tensor& actual);

}  // namespace layerdiff
