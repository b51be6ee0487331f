#include <vector>

#include "tensor/blocks.h"
#include "tensor/extremes_simd.h"

namespace layerdiff {
namespace {

Extremes joined(const Extremes& a, const Extremes& b) {
  return {std::max(a.largest_finite, b.largest_finite), a.all_finite && b.all_finite};
}

Extremes of_run(const Tensor& tensor, int64_t offset, int64_t count) {
  if (tensor.type() == DType::float32)
    return extremes_of(std::span(tensor.data<float>() + offset, count));
  Extremes found;
  for_blocks_in_order(count, [&](int64_t start, int64_t n) {
    Block<> block = load(tensor, offset + start, n);
    found = joined(found, extremes_of(first(block, n)));
  });
  return found;
}

Extremes of_tensor(const Tensor& tensor) {
  constexpr int64_t kChunk = 128 * kBlockSize;
  std::vector<Extremes> chunks((tensor.size() + kChunk - 1) / kChunk);
  parallel_for(std::ssize(chunks), 2 * kChunk, [&](int64_t i) {
    chunks[i] = of_run(tensor, i * kChunk, std::min(kChunk, tensor.size() - i * kChunk));
  });
  Extremes found;
  for (const Extremes& chunk : chunks) found = joined(found, chunk);
  return found;
}

}  // namespace

bool all_finite(const Tensor& tensor) {
  return !is_float(tensor.type()) || of_tensor(tensor).all_finite;
}

double largest_finite(const Tensor& tensor) { return of_tensor(tensor).largest_finite; }

}  // namespace layerdiff
