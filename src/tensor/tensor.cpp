#include "tensor/tensor.h"

#include <cstring>
#include <utility>

#include "tensor/blocks.h"
#include "tensor/error.h"
#include "tensor/memory.h"
#include "tensor/parallel.h"

namespace layerdiff {

Tensor::Tensor(DType type, Shape shape)
    : type_(type), shape_(std::move(shape)), size_(count_of(shape_)) {
  bytes_ = allocate(byte_size());
  if (bytes_ == nullptr) {
    throw InputError(text("no memory for a ", name_of(type), " tensor of shape ", show(shape_)));
  }
}

Tensor::Tensor(DType type, Shape shape, std::shared_ptr<std::byte> bytes)
    : type_(type), shape_(std::move(shape)), size_(count_of(shape_)), bytes_(std::move(bytes)) {}

Tensor Tensor::zeros(DType type, Shape shape) {
  Tensor result(type, std::move(shape));
  std::memset(result.data(), 0, result.byte_size());
  return result;
}

Tensor Tensor::of(DType type, Shape shape, const std::vector<double>& values) {
  Tensor result(type, std::move(shape));
  require(std::ssize(values) == result.size(), values.size(), " values cannot fill a tensor of ",
          result.size());
  result.write(0, values);
  return result;
}

Tensor Tensor::list(const Ints& values) {
  Tensor result(DType::int64, {std::ssize(values)});
  result.write(0, values);
  return result;
}

double Tensor::at(int64_t offset) const {
  require(0 <= offset && offset < size_, "a tensor of ", size_, " elements has no element ",
          offset);
  double value = 0;
  read(offset, {&value, 1});
  return value;
}

std::vector<double> Tensor::doubles() const {
  std::vector<double> values(size_);
  read(0, values);
  return values;
}

Ints Tensor::ints() const {
  Ints values(size_);
  read(0, values);
  return values;
}

Tensor Tensor::reshaped(Shape shape) const {
  if (count_of(shape) != size_) {
    throw InputError(text("cannot reshape ", show(shape_), " to ", show(shape)));
  }
  return {type_, std::move(shape), bytes_};
}

Tensor Tensor::as(DType type) const {
  if (type == type_) return *this;
  Tensor result(type, shape_);
  const auto convert = [&]<class T>(T) {
    for_blocks(size_, [&](int64_t offset, int64_t count) {
      Block<T> block;
      read(offset, first(block, count));
      result.write(offset, first(block, count));
    });
  };
  if (is_float(type_) || is_float(type)) {
    convert(double{});
  } else {
    convert(int64_t{});
  }
  return result;
}

Tensor aligned(const Tensor& tensor) {
  if (!tensor || reinterpret_cast<uintptr_t>(tensor.data()) % size_of(tensor.type()) == 0)
    return tensor;
  Tensor copy(tensor.type(), tensor.shape());
  constexpr int64_t kChunk = 1 << 18;
  const auto bytes = static_cast<int64_t>(tensor.byte_size());
  parallel_for((bytes + kChunk - 1) / kChunk, 2 * kChunk, [&](int64_t i) {
    std::memcpy(copy.data() + i * kChunk, tensor.data() + i * kChunk,
                std::min(kChunk, bytes - i * kChunk));
  });
  return copy;
}

bool identical(const Tensor& a, const Tensor& b) {
  if (!a || !b) return !a && !b;
  return a.type() == b.type() && a.shape() == b.shape() &&
         std::memcmp(a.data(), b.data(), a.byte_size()) == 0;
}

}  // namespace layerdiff
