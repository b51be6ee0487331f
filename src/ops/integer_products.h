// Matrix products of 8-bit codes. Every operator that holds one computes it here.
#pragma once

#include "ops/registry.h"

namespace layerdiff {

/// No model has this attribute. An experiment sets it to 1, and the node's products then lose what
/// `pair_losses` says.
inline constexpr const char* kSaturatedPairs = "layerdiff.saturated_pairs";

/// Codes with their encoding. A matrix on the left may have one for each row, and a matrix on the
/// right one for each column.
struct Coded {
  Value codes;
  Value scale;
  Value zero_point;  ///< Absent if it is zero.
};

/// As DynamicQuantizeLinear codes it.
Coded dynamically_coded(const Call& c, const Value& x);
/// The exact integer product, times the scales.
Value coded_product(const Call& c, const Coded& a, const Coded& b);
/// `x` for a kernel that rounds it to unknown codes, which are at most `step` apart.
Value with_rounding_noise(const Call& c, Value x, const Value& step);
/// The same for symmetric int8 codes, with a scale for each row or each part of a row.
Value rounded_to_int8_by_row(const Call& c, const Value& x);

/// What x86's PMADDUBSW loses on [rows, depth] by [depth, columns]: it adds two uint8 by int8
/// products and saturates at 16 bits.
Tensor pair_losses(const Tensor& a, const Tensor& b);

void add_integer_products(Registry& ops);

}  // namespace layerdiff
