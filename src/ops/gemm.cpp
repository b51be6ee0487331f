#include "ops/gemm.h"

#include <algorithm>
#include <bit>

#include "tensor/interrupt.h"
#include "tensor/simd.h"

namespace layerdiff {
namespace {

/// Format::round for fp16, in float so that eight fit a vector.
inline float round_to_half(float x) {
  const auto binade = std::bit_cast<float>(std::bit_cast<uint32_t>(x) & 0x7f800000);
  const float shifter = std::min(std::max(binade, 0x1p-14F), 0x1p16F) * 0x1.8p13F;
  // Scaling up and down again turns what fp16 cannot hold into infinity.
  return ((x + shifter) - shifter) * 0x1p112F * 0x1p-112F;
}

template <class T>
void add_rounded(T a, const T* b, T* c, int64_t count, bool half) {
  vectorised([=] {
    for (int64_t j = 0; j < count; ++j) {
      const auto sum = static_cast<float>(c[j] + a * b[j]);
      c[j] = half ? round_to_half(sum) : sum;
    }
  });
}

}  // namespace

template <class T>
void multiply(const Gemm<T>& g, Summation summation) {
  if (summation != Summation::blocked) {
    for (int64_t i = 0; i < g.rows; ++i) {
      allow_interrupt(g.columns * g.depth);
      T* row = g.c + i * g.c_stride;
      std::fill_n(row, g.columns, T{0});
      for (int64_t k = 0; k < g.depth; ++k) {
        add_rounded(g.a[i * g.a_stride + k], g.b + k * g.b_stride, row, g.columns,
                    summation == Summation::fp16_in_order);
      }
    }
    return;
  }
  allow_interrupt(g.rows * g.columns * g.depth);
#ifdef LAYERDIFF_WIDE_PRODUCTS
  if (instruction_set() == InstructionSet::avx512) return avx512::multiply(g);
  if (instruction_set() == InstructionSet::avx2) return avx2::multiply(g);
#endif
  portable::multiply(g);
}

template void multiply(const Gemm<float>&, Summation);
template void multiply(const Gemm<double>&, Summation);

}  // namespace layerdiff
