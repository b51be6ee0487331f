// Products of 8-bit codes on x86 without VNNI, whose sums of two saturate at 16 bits.

#include <algorithm>

#include "diagnosis/causes/site.h"
#include "ops/integer_products.h"
#include "ops/movement.h"
#include "ops/window.h"
#include "tensor/blocks.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

/// From the operands of a DequantizeLinear.
Coded coded(const Values& parts) {
  return {parts.at(0), parts.at(1), parts.size() > 2 ? parts[2] : Value()};
}

/// `pair_losses` with the batch axes of a MatMul.
Tensor matmul_losses(Tensor a, Tensor b) {
  if (a.rank() == 1) a = a.reshaped({1, a.size()});
  if (b.rank() == 1) b = b.reshaped({b.size(), 1});
  const int64_t depth = a.dim(-1);
  if (b.rank() == 2) return pair_losses(a.reshaped({a.size() / depth, depth}), b);
  const Shape batch = broadcast(Shape(a.shape().begin(), a.shape().end() - 2),
                                Shape(b.shape().begin(), b.shape().end() - 2));
  const auto matrix = [&](const Tensor& x, int64_t i) {
    Shape whole = batch;
    whole.insert(whole.end(), {x.dim(-2), x.dim(-1)});
    const Tensor stack = expanded(x, whole).reshaped({count_of(batch), x.dim(-2), x.dim(-1)});
    return taken(stack, 0, {i}).reshaped({x.dim(-2), x.dim(-1)});
  };
  std::vector<Tensor> parts(count_of(batch));
  for (int64_t i = 0; i < std::ssize(parts); ++i)
    parts[i] = pair_losses(matrix(a, i), matrix(b, i));
  return concatenated(parts, 0);
}

/// Which products of a convolution are neighbours.
enum class Pairing : uint8_t { channels, places };

/// The same for a convolution. The result has its channels on axis 1, and its positions on axis 2.
Tensor conv_losses(const Call& c, const Tensor& x, const Tensor& w, const Tensor& zero_point,
                   Pairing pairing) {
  const Window window = window_of(c.node, x.shape(), {w.shape().begin() + 2, w.shape().end()});
  const int64_t positions = count_of(window.output);
  const int64_t places = count_of(window.kernel);
  const int64_t groups = c.integer("group", 1);
  const int64_t depth = places * w.dim(1);
  const Tensor patches = taken(x.reshaped({x.dim(0), x.dim(1), count_of(window.input)}), 2,
                               window.sources(0, positions), zero_point)
                             .reshaped({x.dim(0), groups, w.dim(1), places, positions});
  const Tensor kernels = w.reshaped({groups, w.dim(0) / groups, w.dim(1), places});
  const bool channels = pairing == Pairing::channels;
  const Tensor rows = transposed(patches, channels ? Ints{0, 1, 4, 3, 2} : Ints{0, 1, 4, 2, 3});
  const Tensor columns = transposed(kernels, channels ? Ints{0, 3, 2, 1} : Ints{0, 2, 3, 1});
  const Tensor lost = matmul_losses(rows.reshaped({x.dim(0), groups, positions, depth}),
                                    columns.reshaped({groups, depth, w.dim(0) / groups}));
  return transposed(lost.reshaped({x.dim(0) * groups, positions, w.dim(0) / groups}), {0, 2, 1});
}

/// `exact`, the right product of `a` and `b`, with what the sums lose. `factor` is a Gemm's alpha.
Value saturated(const Call& c, const Value& exact, const Coded& a, const Coded& b,
                Pairing pairing = Pairing::channels, double factor = 1) {
  const bool a_signed = a.codes.type == DType::int8;
  const bool b_signed = b.codes.type == DType::int8;
  if (bits_of(a.codes.type) != 8 || bits_of(b.codes.type) != 8 || !(a_signed || b_signed))
    throw Unsupported("no product of uint8 by int8");
  // Of two signed operands, the first is moved up by 128.
  const auto moved_up = [shift = a_signed && b_signed ? 128 : 0](const Tensor& t) {
    return transform(DType::int32, [=](double q) { return q + shift; }, t);
  };
  const Tensor x = moved_up(a.codes.data);
  const Tensor& w = b.codes.data;
  const bool conv = c.node.op.find("Conv") != std::string::npos;
  const auto matrix = [&](const Tensor& t, const char* key) {
    return c.integer(key, 0) != 0 ? transposed(t, {1, 0}) : t;
  };
  const Tensor zero = a.zero_point ? a.zero_point.data : Tensor::scalar(DType::int32, 0);
  const Tensor lost = conv ? conv_losses(c, x, w, moved_up(zero), pairing)
                           : matmul_losses(matrix(x, "transA"), matrix(w, "transB"));
  Value change = c.arithmetic.exact(lost.reshaped(exact.shape()), exact.type);
  if (a.scale) {
    const Value scale = c.op("Mul", {along_axis(a.scale, -2, exact.rank()),
                                     along_axis(b.scale, conv ? 1 : -1, exact.rank())});
    change = c.op("Mul", {change, c.op("Mul", {scale, c.constant(factor, scale)})});
  }
  return c.op("Add", {exact, change});
}

Value real(const Call& c, const Coded& x, int64_t axis) {
  return c.op("DequantizeLinear", {x.codes, x.scale, x.zero_point}, {{"axis", axis}});
}

/// QLinearConv and QLinearMatMul.
Value qlinear(const Call& c, Pairing pairing) {
  constexpr size_t kOutputScale = 6;
  constexpr size_t kBias = 8;
  Coded x{c[0], c[1], c.optional(2)};
  const Coded w{c[3], c[4], c.optional(kOutputScale - 1)};
  Ints order = iota(x.codes.rank());
  if (c.integer("channels_last", 0) != 0)
    std::rotate(order.begin() + 1, order.end() - 1, order.end());
  x.codes = transposed(x.codes, order);
  const Value bias =
      c.has(kBias) ? real(c, {c[kBias], c.op("Mul", {x.scale, w.scale}), {}}, -1) : Value();
  const bool conv = c.node.op == "QLinearConv";
  const Value exact = conv ? c.op("Conv", {real(c, x, 1), real(c, w, 0), bias}, c.node.attributes)
                           : c.op("MatMul", {real(c, x, -2), real(c, w, -1)});
  const Value y = saturated(c, exact, x, w, pairing);
  return c.op("QuantizeLinear", {conv ? transposed(y, inverse(order)) : y, c[kOutputScale],
                                 c.optional(kOutputScale + 1)});
}

Value qgemm(const Site& site, const Call& c) {
  constexpr size_t kOutputScale = 7;
  Values unquantised = c.inputs;
  unquantised.resize(kOutputScale);
  Value y = saturated(c, site.run(c, unquantised), {c[0], c[1], c.optional(2)}, {c[3], c[4], {}},
                      Pairing::channels, c.real("alpha", 1));
  if (!c.has(kOutputScale)) return y;
  return c.op("QuantizeLinear", {y, c[kOutputScale], c.optional(kOutputScale + 1)});
}

/// Throws Unsupported for a node that multiplies no codes.
Value with_saturated_pairs(const Site& site, const Call& c, Pairing pairing) {
  const Value& y = site.result();
  if (site.is({"MatMulInteger", "ConvInteger"}))
    return saturated(c, y, {c[0], {}, c.optional(2)}, {c[1], {}, {}}, pairing);
  if (site.is(
          {"MatMulIntegerToFloat", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM", "QAttention"}))
    return site.run(c, c.inputs, {{kSaturatedPairs, int64_t{1}}});
  if (site.is({"QLinearConv", "QLinearMatMul"})) return qlinear(c, pairing);
  if (site.is({"QGemm"})) return qgemm(site, c);
  if (!site.is({"Conv", "MatMul", "Gemm"}) || site.codes_of(0) == nullptr ||
      site.codes_of(1) == nullptr)
    throw Unsupported("no product of codes");
  return saturated(c, y, coded(*site.codes_of(0)), coded(*site.codes_of(1)), pairing,
                   c.real("alpha", 1));
}

}  // namespace

void suspect_pair_sums(Site& site) {
  for (const Pairing pairing : {Pairing::channels, Pairing::places}) {
    site.test(
        {.id = "saturation",
         .text = "sums of two uint8 by int8 products saturate at 16 bits, as on x86 without VNNI",
         .remedy = "quantise the weights to 7 bits (reduce_range), or both operands to uint8"},
        [&](const Call& c) { return with_saturated_pairs(site, c, pairing); });
    if (site.node().op.find("Conv") == std::string::npos) break;
  }
}

}  // namespace layerdiff
