// The error model of sums of products, shared by convolutions and matrix products.
#pragma once

#include <functional>

#include "ops/gemm.h"
#include "ops/number_rules.h"

namespace layerdiff {

struct Bilinear {
  /// Takes two float32 or two float64 tensors.
  std::function<Tensor(const Tensor& x, const Tensor& w, Summation summation)> apply;
  int64_t length = 0;     ///< The products in one sum.
  bool winograd = false;  ///< Whether a target could compute it that way.
};

/// map(x, w) + bias. The bias may be absent, and must broadcast to the result.
Value dot(const Arithmetic& arithmetic, const Bilinear& map, const Value& x, const Value& w,
          const Value& bias);

}  // namespace layerdiff
