// Products of 8-bit codes on x86 without VNNI, whose sums of two saturate at 16 bits.

#include <algorithm>

#include "diagnosis/causes/site.h"
#include "ops/movement.h"
#include "ops/window.h"
#include "tensor/blocks.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

/// The operands of a DequantizeLinear. The scale and the zero point may be absent.
struct Coded {
  Value codes;
  Value scale;
  Value zero_point;
};

Coded coded(const Values& parts) {
  return {parts.at(0), parts.at(1), parts.size() > 2 ? parts[2] : Value()};
}

/// What x86's PMADDUBSW loses on [rows, depth] by [depth, columns]: it adds two uint8 by int8
/// products and saturates at 16 bits.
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

/// The same with the batch axes of a MatMul.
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

Coded dynamically_coded(const Call& c, const Value& x) {
  const Node node{
      .op = "DynamicQuantizeLinear", .opset = c.node.opset, .outputs = {"y", "scale", "zero"}};
  return coded(operators().at(node.op)(Call{node, {x}, c.arithmetic}));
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
  const Value y = saturated(c, site.run(c, unquantised), {c[0], c[1], c.optional(2)},
                            {c[3], c[4], {}}, Pairing::channels, c.real("alpha", 1));
  if (!c.has(kOutputScale)) return y;
  return c.op("QuantizeLinear", {y, c[kOutputScale], c.optional(kOutputScale + 1)});
}

/// The hidden state is quantised anew at each step, so the steps are taken one by one. Each is a
/// float LSTM that is given the sums of its gates, through weights that change nothing.
Value dynamic_lstm(const Site& site, const Call& c) {
  enum Input : uint8_t {
    x,
    w,
    r,
    bias,
    lengths,
    first_h,
    first_c,
    peepholes,
    w_scale,
    w_zero,
    r_scale,
    r_zero
  };
  const std::string way = c.word("direction", "forward");
  const int64_t steps = c[x].dim(0);
  const int64_t hidden = c[r].dim(1);
  const int64_t gates = c[r].dim(2);
  const Value zeros = c.arithmetic.exact(Tensor::zeros(c[x].type, {1, c[x].dim(1), hidden}));
  const Value no_weights = c.arithmetic.exact(Tensor::zeros(c[x].type, {1, gates, hidden}));
  const Value identity =
      reshaped(c.op("EyeLike", {c.arithmetic.exact(Tensor::zeros(c[x].type, {gates, gates}))}),
               {1, gates, gates});
  const Node cell{.op = "LSTM",
                  .opset = c.node.opset,
                  .outputs = {"y", "h", "c"},
                  .attributes = {{"input_forget", c.integer("input_forget", 0)}}};
  std::array<Values, 3> results;
  for (int64_t d = 0; d < c[w].dim(0); ++d) {
    const auto own = [&](Input i) { return c.has(i) ? sliced(c[i], 0, d, d + 1) : Value(); };
    const auto flat = [&](Input i) {
      return c.has(i) ? reshaped(own(i), {own(i).data.size()}) : Value();
    };
    const auto product = [&](const Value& operand, Input codes, Input scale, Input zero) {
      const Coded a = dynamically_coded(c, operand);
      const Coded b{reshaped(own(codes), {c[codes].dim(1), gates}), flat(scale), flat(zero)};
      return saturated(c, c.op("MatMul", {real(c, a, -2), real(c, b, -1)}), a, b);
    };
    const Value from_x = product(c[x], w, w_scale, w_zero);
    Values state{{}, c.has(first_h) ? own(first_h) : zeros, own(first_c)};
    Values outputs(steps);
    for (int64_t n = 0; n < steps; ++n) {
      const int64_t t = d == 1 || way == "reverse" ? steps - 1 - n : n;
      const Value sums =
          c.op("Add", {sliced(from_x, 0, t, t + 1), product(state[1], r, r_scale, r_zero)});
      const Values operands{sums, identity, no_weights, own(bias),
                            {},   {},       state[2],   own(peepholes)};
      state = operators().at(cell.op)(Call{cell, operands, c.arithmetic});
      outputs[t] = state[0];
    }
    results[0].push_back(c.op("Concat", outputs, {{"axis", int64_t{0}}}));
    results[1].push_back(state[1]);
    results[2].push_back(state[2]);
  }
  const size_t used = site.result_index();
  return c.op("Concat", results.at(used), {{"axis", int64_t{used == 0 ? 1 : 0}}});
}

/// Throws Unsupported for a node that multiplies no codes.
Value with_saturated_pairs(const Site& site, const Call& c, Pairing pairing) {
  const Value& y = site.result();
  if (site.is({"MatMulInteger", "ConvInteger"}))
    return saturated(c, y, {c[0], {}, c.optional(2)}, {c[1], {}, {}}, pairing);
  if (site.is({"MatMulIntegerToFloat"})) return saturated(c, y, {c[0], c[2], {}}, {c[1], c[3], {}});
  if (site.is({"DynamicQuantizeMatMul"}))
    return saturated(c, y, dynamically_coded(c, c[0]), {c[1], c[2], {}});
  if (site.is({"QLinearConv", "QLinearMatMul"})) return qlinear(c, pairing);
  if (site.is({"QGemm"})) return qgemm(site, c);
  if (site.is({"DynamicQuantizeLSTM"})) return dynamic_lstm(site, c);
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
