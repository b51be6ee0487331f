#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/dot.h"
#include "ops/gemm.h"
#include "ops/movement.h"
#include "ops/registry.h"
#include "ops/rows.h"
#include "tensor/interrupt.h"
#include "tensor/layout.h"
#include "tensor/parallel.h"

namespace layerdiff {
namespace {

/// For each matrix of the broadcast batch, which of an operand's own matrices it is.
Ints batch_sources(const Shape& own, const Shape& batch) {
  return expanded(Tensor::list(iota(count_of(own))).reshaped(own), batch).ints();
}

template <class T>
Tensor batched(const Tensor& a, const Tensor& b, Summation summation) {
  constexpr int64_t kTile = 256;
  constexpr int64_t kWidth = 192;
  Shape a_batch(a.shape().begin(), a.shape().end() - 2);
  const Shape b_batch(b.shape().begin(), b.shape().end() - 2);
  Shape shape = broadcast(a_batch, b_batch);
  shape.insert(shape.end(), {a.dim(-2), b.dim(-1)});
  int64_t rows = a.dim(-2);
  // Against one matrix, a batch is just more rows.
  if (b_batch.empty()) rows *= count_of(std::exchange(a_batch, {}));
  const int64_t depth = a.dim(-1);
  const int64_t columns = b.dim(-1);
  const Ints from_a = batch_sources(a_batch, broadcast(a_batch, b_batch));
  const Ints from_b = batch_sources(b_batch, broadcast(a_batch, b_batch));

  Tensor c(a.type(), shape);
  const int64_t down = (rows + kTile - 1) / kTile;
  const int64_t across = (columns + kWidth - 1) / kWidth;
  const int64_t cost = std::min(rows + 16, kTile) * std::min(columns, kWidth) * depth / 4;
  parallel_for(std::ssize(from_a) * down * across, cost, [&](int64_t task) {
    const int64_t matrix = task / (down * across);
    const int64_t i = task / across % down * kTile;
    const int64_t j = task % across * kWidth;
    multiply(Gemm<T>{std::min(kTile, rows - i), std::min(kWidth, columns - j), depth,
                     a.data<T>() + (from_a[matrix] * rows + i) * depth, depth,
                     b.data<T>() + from_b[matrix] * depth * columns + j, columns,
                     c.data<T>() + (matrix * rows + i) * columns + j, columns},
             summation);
  });
  return c;
}

Value product(const Call& c, const Value& a, const Value& b, const Value& bias = {}) {
  require(a.dim(-1) == b.dim(-2), "cannot multiply matrices of shapes ", show(a.shape()), " and ",
          show(b.shape()));
  const auto apply = [](const Tensor& x, const Tensor& w, Summation summation) {
    return x.type() == DType::float32 ? batched<float>(x, w, summation)
                                      : batched<double>(x, w, summation);
  };
  return dot(c.arithmetic, {apply, a.dim(-1)}, a, b, bias);
}

Values matmul(const Call& c) {
  const bool row = c[0].rank() == 1;
  const bool column = c[1].rank() == 1;
  const Value y = product(c, row ? reshaped(c[0], {1, c[0].dim(0)}) : c[0],
                          column ? reshaped(c[1], {c[1].dim(0), 1}) : c[1]);
  Shape shape = y.shape();
  if (row) shape.erase(shape.end() - 2);
  if (column) shape.pop_back();
  return {reshaped(y, shape)};
}

Values gemm(const Call& c) {
  require(c[0].rank() > 0 && c[1].rank() == 2, "the second operand must be a matrix");
  const auto scaled = [&](const Value& x, const char* factor) {
    return !x || c.real(factor, 1) == 1 ? x : c.op("Mul", {x, c.constant(c.real(factor, 1), x)});
  };
  // The newest opsets let the first operand be a vector, or a batch of matrices.
  Value a = c[0].rank() == 1 ? reshaped(c[0], {1, c[0].dim(0)}) : c[0];
  Ints order = iota(a.rank());
  std::swap(order.back(), order[order.size() - 2]);
  if (c.integer("transA", 0) != 0) a = transposed(a, order);
  const Value b = c.integer("transB", 0) != 0 ? transposed(c[1], {1, 0}) : c[1];
  const Value y = product(c, scaled(a, "alpha"), b, scaled(c.optional(2), "beta"));
  return {c[0].rank() == 1 ? reshaped(y, {y.dim(1)}) : y};
}

/// By elimination with pivoting. An element's error moves the result by at most its cofactor, which
/// Hadamard's inequality bounds by the other rows' norms.
Values determinant(const Call& c) {
  const int64_t n = c[0].dim(-1);
  require(c[0].dim(-2) == n, "the matrices are not square");
  Value y = result_like(c.arithmetic, c[0], {c[0].shape().begin(), c[0].shape().end() - 2});
  const double unit = static_cast<double>(n) * c.arithmetic.formats.of(c[0].type).unit;
  std::vector<double> m(n * n);
  std::vector<double> a(n * n);
  for (int64_t i = 0; i < y.data.size(); ++i) {
    c[0].data.read(i * n * n, m);
    if (c[0].allowance) c[0].allowance.read(i * n * n, a);
    double bound = 1;
    double shaken = 1;
    for (int64_t at = 0; at < n * n; at += n) {
      const auto norm = [&](const std::vector<double>& x) {
        return std::sqrt(std::inner_product(&x[at], &x[at] + n, &x[at], 0.0));
      };
      bound *= norm(m);
      shaken *= norm(m) * (1 + unit) + norm(a);
    }
    double product = 1;
    for (int64_t k = 0; k < n && product != 0; ++k) {
      allow_interrupt((n - k) * (n - k));
      int64_t pivot = k;
      for (int64_t row = k; row < n; ++row)
        pivot = std::abs(m[row * n + k]) > std::abs(m[pivot * n + k]) ? row : pivot;
      if (pivot != k) std::swap_ranges(&m[k * n], &m[k * n] + n, &m[pivot * n]);
      product *= pivot == k ? m[k * n + k] : -m[k * n + k];
      for (int64_t row = k + 1; row < n && product != 0; ++row) {
        const double factor = m[row * n + k] / m[k * n + k];
        for (int64_t j = k; j < n; ++j) m[row * n + j] -= factor * m[k * n + j];
      }
    }
    store(y, i, {product, shaken - bound});
  }
  return {y};
}

}  // namespace

void add_matrices(Registry& ops) {
  ops["Det"] = determinant;
  ops["MatMul"] = matmul;
  ops["Gemm"] = gemm;
}

}  // namespace layerdiff
