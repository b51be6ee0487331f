#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "ops/registry.h"

namespace layerdiff {

/// Neighbouring output positions for which one place of the kernel reads one row of the input,
/// from `source` on. If that is negative, they read outside the input.
struct Stretch {
  int64_t source;
  int64_t length;
};
using Stretches = std::vector<Stretch>;

/// Lays out what the stretches read of one channel, with `outside` for the padding.
template <class T>
void unfold(const Stretches& stretches, int64_t stride, const T* plane, T outside, T* patches) {
  for (const auto [source, length] : stretches) {
    if (source < 0) {
      for (int64_t i = 0; i < length; ++i) patches[i] = outside;
    } else if (stride == 1) {
      std::copy_n(plane + source, length, patches);
    } else {
      for (int64_t i = 0; i < length; ++i) patches[i] = plane[source + i * stride];
    }
    patches += length;
  }
}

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
  /// The same entries, a stretch at a time.
  [[nodiscard]] Stretches stretches(int64_t begin, int64_t count) const;
};

/// Reads strides, dilations and pads, and checks them. Leaves `output` empty.
Window window_attributes(const Node& node, const Shape& x, const Shape& kernel);
/// The whole geometry, with auto_pad and ceil_mode.
Window window_of(const Node& node, const Shape& x, const Shape& kernel);

}  // namespace layerdiff
