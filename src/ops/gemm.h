#pragma once

#include <cstdint>

namespace layerdiff {

/// Blocked is the fast way. The others add one product at a time, and round each running sum.
enum class Summation : uint8_t { blocked, fp32_in_order, fp16_in_order };

/// c = a b for row-major matrices of [rows, depth] and [depth, columns], on one thread.
template <class T>
struct Gemm {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  const T* a;
  int64_t a_stride;
  const T* b;
  int64_t b_stride;
  T* c;
  int64_t c_stride;
};

// gemm_eigen.cpp is compiled once for each of these.
namespace portable {
template <class T>
void multiply(const Gemm<T>& g);
}
namespace avx2 {
template <class T>
void multiply(const Gemm<T>& g);
}
namespace avx512 {
template <class T>
void multiply(const Gemm<T>& g);
}

template <class T>
void multiply(const Gemm<T>& g, Summation summation);

}  // namespace layerdiff
