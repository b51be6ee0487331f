#include "ops/integer_products.h"

#include <algorithm>

#include "ops/movement.h"
#include "tensor/blocks.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

Value centred(const Call& c, const Value& codes, const Value& zero_point, int64_t axis) {
  if (c.arithmetic.emulation.quantisers != Quantisers::real) {
    const Value one = c.arithmetic.exact(Tensor::scalar(DType::float32, 1));
    return c.op("DequantizeLinear", {codes, one, zero_point}, {{"axis", axis}});
  }
  const Attributes to_int32{{"to", static_cast<int64_t>(DType::int32)}};
  Value wide = c.op("Cast", {codes}, to_int32);
  if (!zero_point) return wide;
  const Value zero = c.op("Cast", {zero_point}, to_int32);
  return c.op("Sub", {wide, zero.rank() == 1 ? along_axis(zero, axis, codes.rank()) : zero});
}

Value with_saturated_pairs(const Call& c, const Value& exact, const Value& a, const Value& b) {
  if (is_float(exact.type) || b.type != DType::int8 || b.rank() != 2 || a.data.size() == 0)
    return exact;
  const double shift = a.type == DType::int8 ? -INT8_MIN : 0;  // Signed codes are moved up first.
  const Tensor codes = transform(DType::int32, [=](double q) { return q + shift; }, a.data);
  const Tensor lost = pair_losses(codes.reshaped({codes.size() / a.dim(-1), a.dim(-1)}), b.data);
  return c.op("Add", {exact, c.arithmetic.exact(lost.reshaped(exact.shape()), exact.type)});
}

Value integer_product(const Call& c, const Coded& a, const Coded& b) {
  Value exact = c.op(
      "MatMul", {centred(c, a.codes, a.zero_point, -2), centred(c, b.codes, b.zero_point, -1)});
  if (c.integer(kSaturatedPairs, 0) == 0) return exact;
  return with_saturated_pairs(c, exact, a.codes, b.codes);
}

Values matmul_integer(const Call& c) {
  return {integer_product(c, {c[0], {}, c.optional(2)}, {c[1], {}, c.optional(3)})};
}

Values conv_integer(const Call& c) {
  return {c.op("Conv", {centred(c, c[0], c.optional(2), 1), centred(c, c[1], c.optional(3), 0)},
               c.node.attributes)};
}

Values matmul_integer_to_float(const Call& c) {
  const Value y = coded_product(c, {c[0], c[2], c.optional(4)}, {c[1], c[3], c.optional(5)});
  return {c.has(6) ? c.op("Add", {y, c[6]}) : y};
}

Values dynamic_quantize_matmul(const Call& c) {
  const Value y = coded_product(c, dynamically_coded(c, c[0]), {c[1], c[2], c.optional(3)});
  return {c.has(4) ? c.op("Add", {y, c[4]}) : y};
}

}  // namespace

Coded dynamically_coded(const Call& c, const Value& x) {
  const Values operands{x};
  const Values parts =
      operators().at("DynamicQuantizeLinear")(Call{c.node, operands, c.arithmetic});
  return {parts[0], parts[1], parts[2]};
}

Value coded_product(const Call& c, const Coded& a, const Coded& b) {
  const Value sums =
      c.op("Cast", {integer_product(c, a, b)}, {{"to", static_cast<int64_t>(b.scale.type)}});
  const bool by_row = a.scale.rank() == 1 && a.scale.data.size() > 1;
  const Value a_scale = by_row ? along_axis(a.scale, -2, a.codes.rank()) : a.scale;
  return c.op("Mul", {sums, c.op("Mul", {a_scale, b.scale})});
}

Value with_rounding_noise(const Call& c, Value x, const Value& step) {
  constexpr double kNoiseInSteps = 0.3;  // Uniform rounding has a deviation of 1 / sqrt(12).
  if (!c.arithmetic.track) return x;
  const auto widened = [](double s, double a) { return a + kNoiseInSteps * s; };
  x.allowance = transform(x.data.type(), widened, expanded(step.data, x.shape()), x.allowance);
  x.reach = kElementLimit;
  return x;
}

Value rounded_to_int8_by_row(const Call& c, const Value& x) {
  const Value peak = c.op("ReduceMax", {c.op("Abs", {x})}, {{"axes", Ints{-1}}});
  return with_rounding_noise(c, x, c.op("Div", {peak, c.constant(INT8_MAX, peak)}));
}

Tensor pair_losses(const Tensor& a, const Tensor& b) {
  const Ints x = a.ints();
  const Ints w = transposed(b, {1, 0}).ints();
  const int64_t depth = a.dim(1);
  Tensor lost(DType::float64, {a.dim(0), b.dim(1)});
  parallel_for(lost.size(), depth, [&](int64_t i) {
    const int64_t* row = &x[i / b.dim(1) * depth];
    const int64_t* column = &w[i % b.dim(1) * depth];
    int64_t sum = 0;
    for (int64_t k = 0; k + 1 < depth; k += 2) {
      const int64_t pair = row[k] * column[k] + row[k + 1] * column[k + 1];
      sum += std::clamp<int64_t>(pair, INT16_MIN, INT16_MAX) - pair;
    }
    lost.data<double>()[i] = static_cast<double>(sum);
  });
  return lost;
}

void add_integer_products(Registry& ops) {
  ops["ConvInteger"] = conv_integer;
  ops["MatMulInteger"] = matmul_integer;
  ops["com.microsoft.MatMulIntegerToFloat"] = matmul_integer_to_float;
  ops["com.microsoft.DynamicQuantizeMatMul"] = dynamic_quantize_matmul;
}

}  // namespace layerdiff
