// The build gives each copy of this file its own LAYERDIFF_ISA and its own name for Eigen's
// namespace. Otherwise the linker could hand AVX2 code to callers that lack it.

#include <Eigen/Core>

#include "ops/gemm.h"

namespace layerdiff::LAYERDIFF_ISA {

template <class T>
void multiply(const Gemm<T>& g) {
  using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  using Stride = Eigen::OuterStride<>;
  const Eigen::Map<const Matrix, 0, Stride> a(g.a, g.rows, g.depth, Stride(g.a_stride));
  const Eigen::Map<const Matrix, 0, Stride> b(g.b, g.depth, g.columns, Stride(g.b_stride));
  Eigen::Map<Matrix, 0, Stride> c(g.c, g.rows, g.columns, Stride(g.c_stride));
  c.noalias() = a * b;
}

template void multiply(const Gemm<float>&);
template void multiply(const Gemm<double>&);

}  // namespace layerdiff::LAYERDIFF_ISA
