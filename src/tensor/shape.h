#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace layerdiff {

using Ints = std::vector<int64_t>;
using Shape = Ints;

/// More than any memory holds, yet far from overflowing when it is multiplied by an element's size.
inline constexpr int64_t kMostElements = int64_t{1} << 40;

/// The number of elements. Throws on a negative or absurd extent.
int64_t count_of(std::span<const int64_t> shape);
/// The product of the extents in [begin, end).
int64_t count_of(const Shape& shape, int64_t begin, int64_t end);
/// Row-major strides, in elements.
Ints strides_of(const Shape& shape);
/// The coordinates of the element at a row-major offset.
Ints unravel(int64_t offset, const Shape& shape);
/// 0, 1, ..., count - 1.
Ints iota(int64_t count);
/// Resolves an axis that may count from the back.
int64_t resolve_axis(int64_t axis, int64_t rank);
/// The common shape under NumPy's broadcasting rule.
Shape broadcast(const Shape& a, const Shape& b);
/// Strides that read a tensor of shape `from` as if it had shape `to`.
Ints broadcast_strides(const Shape& from, const Shape& to);
/// "[1,3,224,224]".
std::string show(const Ints& values);

}  // namespace layerdiff
