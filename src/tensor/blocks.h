// Loops over elements compute in doubles, on cache-sized blocks, whatever the tensors' own types.
// That keeps each loop short and vectorisable. Only float32 is also read where it lies.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "tensor/parallel.h"
#include "tensor/simd.h"
#include "tensor/tensor.h"

namespace layerdiff {

inline constexpr int64_t kBlockSize = 512;

template <class T = double>
using Block = std::array<T, kBlockSize>;

template <class T>
std::span<T> first(Block<T>& block, int64_t count) {
  return {block.data(), static_cast<size_t>(count)};
}

/// Calls visit(offset, count) for each block, in order.
template <class Visit>
void for_blocks_in_order(int64_t size, Visit visit) {
  for (int64_t offset = 0; offset < size; offset += kBlockSize) {
    visit(offset, std::min(kBlockSize, size - offset));
  }
}

/// The same in any order, on several threads.
template <class Visit>
void for_blocks(int64_t size, Visit visit) {
  constexpr int64_t kChunk = 32 * kBlockSize;
  parallel_for((size + kChunk - 1) / kChunk, 16 * kChunk, [&](int64_t chunk) {
    for_blocks_in_order(std::min(kChunk, size - chunk * kChunk),
                        [&](int64_t offset, int64_t n) { visit(chunk * kChunk + offset, n); });
  });
}

/// Reads a block; an absent tensor reads as zeros.
inline Block<> load(const Tensor& tensor, int64_t offset, int64_t count) {
  Block<> block;
  if (tensor) {
    tensor.read(offset, first(block, count));
  } else {
    block.fill(0);
  }
  return block;
}

/// Calls visit(x, others...) with the elements of equally sized tensors, in order.
template <class Visit, class... Others>
void each(Visit visit, const Tensor& x, const Others&... others) {
  for_blocks_in_order(x.size(), [&](int64_t offset, int64_t count) {
    [&](const auto&... blocks) {
      for (int64_t i = 0; i < count; ++i) visit(blocks[i]...);
    }(load(x, offset, count), load(others, offset, count)...);
  });
}

/// out[i] = function(operands[i]...), computed in doubles. `out` overlaps no operand.
template <class T, class Function, class... Operands>
void map_run(const Function& function, int64_t count, T* out, const Operands*... operands) {
  vectorised([=] {
    T* __restrict to = out;
    for (int64_t i = 0; i < count; ++i)
      to[i] = static_cast<T>(function(static_cast<double>(operands[i])...));
  });
}

inline bool is_float32_or_absent(const Tensor& x) { return !x || x.type() == DType::float32; }

/// The block of such a tensor that starts at `offset`.
inline const float* floats_at(const Tensor& x, int64_t offset) {
  static constexpr Block<float> kZeros{};
  return x ? x.data<float>() + offset : kZeros.data();
}

/// A tensor of function(x, others...) over the elements of equally sized tensors.
template <class Function, class... Others>
Tensor transform(DType type, Function function, const Tensor& x, const Others&... others) {
  Tensor result(type, x.shape());
  const bool all_float32 =
      type == DType::float32 && (is_float32_or_absent(x) && ... && is_float32_or_absent(others));
  for_blocks(x.size(), [&](int64_t offset, int64_t count) {
    if (all_float32) {
      return map_run(function, count, result.data<float>() + offset, floats_at(x, offset),
                     floats_at(others, offset)...);
    }
    Block<> out;
    map_run(function, count, out.data(), load(x, offset, count).data(),
            load(others, offset, count).data()...);
    result.write(offset, first(out, count));
  });
  return result;
}

}  // namespace layerdiff
