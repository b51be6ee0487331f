#pragma once

#include <cstdint>

#include "ops/registry.h"

namespace layerdiff {

/// A window that slides over the spatial axes of [N, C, ...], as convolutions and pooling have it.
struct Window {
  Shape input;
  Shape kernel;
  Shape output;
  Ints strides;
  Ints dilations;
  Ints pads;  ///< All the beginnings, then all the ends.

  static constexpr int64_t kPadding = -1;
  static constexpr int64_t kOverhang = -2;  ///< Beyond the padding too, under ceil_mode.

  /// Where each place of the kernel reads the input, for `count` output positions from `begin`:
  /// entry [k * count + p] is an offset in one channel, kPadding or kOverhang.
  [[nodiscard]] Ints sources(int64_t begin, int64_t count) const;
};

/// Reads strides, dilations and pads, and checks them. Leaves `output` empty.
Window window_attributes(const Node& node, const Shape& x, const Shape& kernel);
/// The whole geometry, with auto_pad and ceil_mode.
Window window_of(const Node& node, const Shape& x, const Shape& kernel);

}  // namespace layerdiff
