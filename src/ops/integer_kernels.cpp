// Operators on quantised tensors. Each means: dequantise, apply the float operator, quantise.

#include <algorithm>

#include "ops/movement.h"
#include "ops/registry.h"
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

/// Applies `f` to `x` with its channels first, wherever the node has them.
Value channel_first(const Call& c, const Value& x, const std::function<Value(const Value&)>& f) {
  if (c.integer("channels_last", c.node.op.starts_with("Nhwc") ? 1 : 0) == 0 || x.rank() < 3)
    return f(x);
  Ints order = iota(x.rank());
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return transposed(f(transposed(x, order)), inverse(order));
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
  ops["QLinearConv"] = ops["com.microsoft.QLinearConv"] = qlinear_conv;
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
