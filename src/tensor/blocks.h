// Loops over elements work on cache-sized blocks of doubles, whatever the tensors' own types.
// That keeps each loop short, vectorisable and compiled once.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "tensor/parallel.h"
#include "tensor/tensor.h"

/// Compiles a function for AVX2 as well, and picks a version when the library is loaded.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define LAYERDIFF_VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define LAYERDIFF_VECTORISED
#endif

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

/// A tensor of function(x, others...) over the elements of equally sized tensors.
template <class Function, class... Others>
Tensor transform(DType type, Function function, const Tensor& x, const Others&... others) {
  Tensor result(type, x.shape());
  for_blocks(x.size(), [&](int64_t offset, int64_t count) {
    Block<> out;
    [&](const auto&... blocks) LAYERDIFF_VECTORISED {
      for (int64_t i = 0; i < count; ++i) out[i] = function(blocks[i]...);
    }(load(x, offset, count), load(others, offset, count)...);
    result.write(offset, first(out, count));
  });
  return result;
}

}  // namespace layerdiff
