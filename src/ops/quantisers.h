#pragma once

#include "ops/registry.h"

namespace layerdiff {

/// A quantiser's parameters, shaped to broadcast against its tensor.
struct Encoding {
  Value scale;
  Value zero_point;
  DType type;  ///< Of the codes.
};

/// Reads inputs 1 and 2 of a QuantizeLinear or DequantizeLinear: per tensor, per axis or per block.
Encoding encoding_of(const Call& c);

/// Marks `codes`, whose allowance is so far a bound, as the result of a quantiser with this step.
Value as_codes(Value codes, const Tensor& step);

}  // namespace layerdiff
