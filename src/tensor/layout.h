// Rearranging elements without changing them.
#pragma once

#include <vector>

#include "tensor/tensor.h"

namespace layerdiff {

/// Batch, channel, row and column.
inline constexpr int64_t kImageRank = 4;

/// The tensor of `shape` whose element at index i is x's element at offset + dot(i, strides).
Tensor strided(const Tensor& x, const Shape& shape, const Ints& strides, int64_t offset = 0);
/// Axis i of the result is axis order[i] of x.
Tensor transposed(const Tensor& x, const Ints& order);
Shape transposed(const Shape& shape, const Ints& order);
Ints inverse(const Ints& order);
Tensor expanded(const Tensor& x, const Shape& shape);
/// The slices of x along `axis` at `indices`. An index of -1 takes the one element of `fill`.
Tensor taken(const Tensor& x, int64_t axis, const Ints& indices, const Tensor& fill = {});
Tensor concatenated(const std::vector<Tensor>& parts, int64_t axis);

/// Reads runs of a tensor as if it had been broadcast to a larger shape.
class BroadcastReader {
 public:
  BroadcastReader(Tensor x, const Shape& shape);

  /// The run must not be empty.
  template <class T>
  void read(int64_t offset, std::span<T> out) const;
  /// For a float32 tensor: the run where it lies if it can, and else copied to `scratch`.
  [[nodiscard]] const float* floats(int64_t offset, std::span<float> scratch) const;

 private:
  Tensor x_;
  Shape shape_;
  Ints strides_;
};

}  // namespace layerdiff
