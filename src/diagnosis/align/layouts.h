// The layouts in which a dump may hold a tensor.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "diagnosis/acquire/taps.h"

namespace layerdiff {

/// Every order of axes is tried up to this rank. It has 120, and the next has 720.
inline constexpr int64_t kLargestPermutedRank = 5;

/// The orders of the axes of `wanted` that `fits` accepts: the plain one first, then channel-last.
/// Those that give the same elements in the same order are listed once.
std::vector<Layout> layouts_where(const Shape& wanted,
                                  const std::function<bool(const Layout&)>& fits);

/// The ways in which a recorded tensor could hold one of shape `wanted`.
std::vector<Layout> possible_layouts(const Shape& recorded, const Shape& wanted);

/// The mean relative difference of the elements: about 0.6 for unrelated tensors. Unlike a norm, it
/// is not swamped by a mask or an outlier.
double relative_distance(const Tensor& wanted, const Tensor& other);

/// Tensors that are further apart than this have nothing to do with each other. Chosen.
inline constexpr double kUnrelated = 0.25;

/// The possible layout that brings `recorded` closest to `wanted`, if there is any.
std::optional<Layout> closest_layout(const Tensor& recorded, const Tensor& wanted);

/// Whether a layout undoes NHWC, or its like in another rank.
bool is_channel_last(const Layout& layout);

}  // namespace layerdiff
