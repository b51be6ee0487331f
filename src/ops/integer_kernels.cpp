// Operators on quantised tensors. Each means: dequantise, apply the float operator, quantise.

#include <algorithm>

#include "ops/movement.h"
#include "ops/registry.h"
#include "tensor/blocks.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

/// Input `i`, whose scale and zero point follow it.
Value real(const Call& c, size_t i, int64_t axis = 1) {
  return c.op("DequantizeLinear", {c[i], c[i + 1], c.optional(i + 2)}, {{"axis", axis}});
}

/// Quantises with the scale at input `i` and the zero point after it.
Values coded(const Call& c, const Value& y, size_t i, DType fallback) {
  return {c.op("QuantizeLinear", {y, c[i], c.optional(i + 1)},
               {{"output_dtype", static_cast<int64_t>(fallback)}})};
}

/// An int32 bias has the scale of the products.
Value real_bias(const Call& c, size_t i, const Value& x_scale, const Value& w_scale) {
  if (!c.has(i)) return {};
  return c.op("DequantizeLinear", {c[i], c.op("Mul", {x_scale, w_scale})}, {{"axis", int64_t{-1}}});
}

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

/// Applies `f` to `x` with its channels first, wherever the node has them.
Value channel_first(const Call& c, const Value& x, const std::function<Value(const Value&)>& f) {
  if (c.integer("channels_last", c.node.op.starts_with("Nhwc") ? 1 : 0) == 0 || x.rank() < 3)
    return f(x);
  Ints order = iota(x.rank());
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return transposed(f(transposed(x, order)), inverse(order));
}

/// The first `count` codes of each row, from bytes whose low bits come first.
Value unpacked(const Call& c, const Value& bytes, int64_t bits, int64_t rows, int64_t count) {
  require(
      rows > 0 && bytes.data.size() % rows == 0 && count * bits <= 8 * (bytes.data.size() / rows),
      "the packed data is too short");
  const Ints packed = bytes.data.ints();
  Tensor codes(DType::uint8, {rows, count});
  for (int64_t i = 0; i < codes.size(); ++i) {
    const int64_t bit = i % count * bits;
    codes.data<uint8_t>()[i] =
        packed[i / count * (std::ssize(packed) / rows) + bit / 8] >> bit % 8 & ((1 << bits) - 1);
  }
  return c.arithmetic.exact(codes);
}

Values matmul_n_bits(const Call& c) {
  const int64_t depth = c.node.get<int64_t>("K");
  const int64_t columns = c.node.get<int64_t>("N");
  const int64_t bits = c.integer("bits", 4);
  const int64_t block = c.node.get<int64_t>("block_size");
  constexpr int64_t kDeepest = 1 << 30;  // Chosen to refuse nonsense before it overflows.
  require((bits == 2 || bits == 4 || bits == 8) && block > 0 && depth > 0 && depth < kDeepest,
          "bits, K or block_size is not possible");
  if (c.has(4)) throw Unsupported("MatMulNBits with g_idx");
  const Shape shape{columns, (depth - 1) / block + 1};
  Value zeros = c.arithmetic.exact(Tensor::scalar(DType::uint8, 1 << (bits - 1)));
  if (c.has(3))
    zeros =
        is_float(c[3].type) ? reshaped(c[3], shape) : unpacked(c, c[3], bits, columns, shape[1]);
  const Value weights = c.op("DequantizeLinear",
                             {unpacked(c, c[1], bits, columns, depth), reshaped(c[2], shape),
                              c.op("Expand", {zeros, c.constant(shape)})},
                             {{"axis", int64_t{1}}, {"block_size", block}});
  Value x = c[0];
  if (c.integer("accuracy_level", 0) == 4 && c.arithmetic.track) {
    // The kernel may then round each block of the activations to int8.
    const Value peak = c.op("Expand", {c.op("ReduceMax", {c.op("Abs", {x})}, {{"axes", Ints{-1}}}),
                                       c.constant(x.shape())});
    x.allowance = transform(
        x.data.type(), [](double p, double a) { return a + 0.3 * p / 127; }, peak.data,
        x.allowance);
  }
  const Value y = c.op("MatMul", {x, transposed(weights, {1, 0})});
  return {c.has(5) ? c.op("Add", {y, c[5]}) : y};
}

Values to_float(const Call& c, const Values& a, const Values& b, size_t bias) {
  const Value y = c.op("MatMul", {c.op("DequantizeLinear", a, {{"axis", int64_t{-2}}}),
                                  c.op("DequantizeLinear", b, {{"axis", int64_t{-1}}})});
  return {c.has(bias) ? c.op("Add", {y, c[bias]}) : y};
}

Values conv_integer(const Call& c) {
  return {c.op("Conv", {centred(c, c[0], c.optional(2), 1), centred(c, c[1], c.optional(3), 0)},
               c.node.attributes)};
}

Values matmul_integer(const Call& c) {
  return {
      c.op("MatMul", {centred(c, c[0], c.optional(2), -2), centred(c, c[1], c.optional(3), -1)})};
}

Values qlinear_conv(const Call& c) {
  const Value y = channel_first(c, real(c, 0), [&](const Value& x) {
    return c.op("Conv", {x, real(c, 3, 0), real_bias(c, 8, c[1], c[4])}, c.node.attributes);
  });
  return coded(c, y, 6, c[0].type);
}

Values qlinear_matmul(const Call& c) {
  if (c[1].rank() > 1 || c[4].rank() > 1) throw Unsupported("scales of rank above 1");
  return coded(c, c.op("MatMul", {real(c, 0, -2), real(c, 3, -1)}), 6, c[0].type);
}

Values qgemm(const Call& c) {
  Attributes attributes = c.node.attributes;
  attributes["beta"] = c.real("alpha", 1);
  const Value b = real(c, 3, c.integer("transB", 0) != 0 ? 0 : 1);
  const Value y = c.op("Gemm", {real(c, 0), b, real_bias(c, 6, c[1], c[4])}, attributes);
  return c.has(7) ? coded(c, y, 7, c[0].type) : Values{y};
}

Values qlinear_concat(const Call& c) {
  Values parts;
  for (size_t i = 2; i < c.inputs.size(); i += 3) parts.push_back(real(c, i));
  return coded(c, c.op("Concat", parts, c.node.attributes), 0, c[2].type);
}

Values qlinear_softmax(const Call& c) {
  Node node = c.node;
  node.opset = c.integer("opset", 13);
  const Values x{real(c, 0)};
  return coded(c, operators().at("Softmax")(Call{node, x, c.arithmetic}).front(), 3, c[0].type);
}

Operator qlinear(const char* op, size_t arity) {
  return [=](const Call& c) {
    const Value y = channel_first(c, real(c, 0), [&](const Value& x) {
      return c.op(op, arity == 1 ? Values{x} : Values{x, real(c, 3)}, c.node.attributes);
    });
    return coded(c, y, 3 * arity, c[0].type);
  };
}

}  // namespace

void add_integer_kernels(Registry& ops) {
  ops["ConvInteger"] = conv_integer;
  ops["MatMulInteger"] = matmul_integer;
  ops["QLinearConv"] = ops["com.microsoft.QLinearConv"] = qlinear_conv;
  ops["com.microsoft.MatMulNBits"] = matmul_n_bits;
  ops["com.microsoft.MatMulIntegerToFloat"] = [](const Call& c) {
    return to_float(c, {c[0], c[2], c.optional(4)}, {c[1], c[3], c.optional(5)}, 6);
  };
  ops["com.microsoft.DynamicQuantizeMatMul"] = [](const Call& c) {
    return to_float(c, operators().at("DynamicQuantizeLinear")(c), {c[1], c[2], c.optional(3)}, 4);
  };
  ops["com.microsoft.NhwcMaxPool"] = [](const Call& c) -> Values {
    return {channel_first(c, c[0],
                          [&](const Value& x) { return c.op("MaxPool", {x}, c.node.attributes); })};
  };
  ops["QLinearMatMul"] = qlinear_matmul;
  ops["com.microsoft.QGemm"] = qgemm;
  ops["com.microsoft.QLinearConcat"] = qlinear_concat;
  ops["com.microsoft.QLinearSoftmax"] = qlinear_softmax;
  ops["com.microsoft.QLinearAdd"] = qlinear("Add", 2);
  ops["com.microsoft.QLinearMul"] = qlinear("Mul", 2);
  ops["com.microsoft.QLinearSigmoid"] = qlinear("Sigmoid", 1);
  ops["com.microsoft.QLinearLeakyRelu"] = qlinear("LeakyRelu", 1);
  ops["com.microsoft.QLinearAveragePool"] = qlinear("AveragePool", 1);
  ops["com.microsoft.QLinearGlobalAveragePool"] = qlinear("GlobalAveragePool", 1);
  ops["com.microsoft.QLinearWhere"] = [](const Call& c) {
    return coded(c, c.op("Where", {c[0], real(c, 1), real(c, 4)}), 7, c[1].type);
  };
}

}  // namespace layerdiff
