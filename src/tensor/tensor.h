#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tensor/dtype.h"
#include "tensor/shape.h"

namespace layerdiff {

/// A dense row-major array. Copies share their elements, so write only to a tensor you just made.
class Tensor {
 public:
  /// An absent tensor, such as an omitted optional input.
  Tensor() = default;
  /// Uninitialised elements.
  Tensor(DType type, Shape shape);
  /// Elements that someone else owns, kept alive by `bytes`.
  Tensor(DType type, Shape shape, std::shared_ptr<std::byte> bytes);

  static Tensor zeros(DType type, Shape shape);
  static Tensor of(DType type, Shape shape, const std::vector<double>& values);
  static Tensor scalar(DType type, double value) { return of(type, {}, {value}); }
  /// A one-dimensional int64 tensor.
  static Tensor list(const Ints& values);

  explicit operator bool() const { return bytes_ != nullptr; }
  [[nodiscard]] DType type() const { return type_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] int64_t rank() const { return std::ssize(shape_); }
  [[nodiscard]] int64_t dim(int64_t axis) const { return shape_[resolve_axis(axis, rank())]; }
  [[nodiscard]] int64_t size() const { return size_; }
  [[nodiscard]] size_t byte_size() const { return size_ * size_of(type_); }

  template <class T = std::byte>
  [[nodiscard]] const T* data() const {
    return reinterpret_cast<const T*>(bytes_.get());
  }
  template <class T = std::byte>
  T* data() {
    return reinterpret_cast<T*>(bytes_.get());
  }

  /// Converts the run of elements that starts at `offset`. Floats truncate to integers, integers
  /// wrap to narrower integers, and everything rounds to nearest to floats.
  void read(int64_t offset, std::span<double> out) const;
  void read(int64_t offset, std::span<int64_t> out) const;
  void write(int64_t offset, std::span<const double> values);
  void write(int64_t offset, std::span<const int64_t> values);

  [[nodiscard]] double at(int64_t offset) const;
  [[nodiscard]] std::vector<double> doubles() const;
  [[nodiscard]] Ints ints() const;

  [[nodiscard]] Tensor reshaped(Shape shape) const;
  [[nodiscard]] Tensor as(DType type) const;

 private:
  DType type_ = DType::float32;
  Shape shape_;
  int64_t size_ = 0;
  std::shared_ptr<std::byte> bytes_;
};

using TensorMap = std::map<std::string, Tensor>;

/// `tensor`, or a copy if its elements do not lie at multiples of their size. Only a graph's
/// constants may lie so, since they are mapped from a file, and this is how to read them.
Tensor aligned(const Tensor& tensor);
bool all_finite(const Tensor& tensor);
/// The largest magnitude, leaving out infinities and NaNs.
double largest_finite(const Tensor& tensor);
/// Same type, shape and bits.
bool identical(const Tensor& a, const Tensor& b);

}  // namespace layerdiff
