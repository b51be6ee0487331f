// The fused float operators that ONNX Runtime's optimiser writes into a model.

#include <algorithm>
#include <utility>

#include "ops/movement.h"
#include "ops/registry.h"

namespace layerdiff {
namespace {

Value plus(const Call& c, const Value& x, size_t input) {
  return c.has(input) ? c.op("Add", {x, c[input]}) : x;
}

Value activated(const Call& c, const Value& x) {
  const std::string activation = c.word("activation", "Identity");
  const auto listed = c.node.get("activation_params", std::vector<double>());
  const bool clip = activation == "Clip";
  Attributes attributes;
  if (!listed.empty()) attributes[clip ? "min" : "alpha"] = listed.front();
  if (listed.size() > 1) attributes[clip ? "max" : "beta"] = listed[1];
  for (const std::string key : {"alpha", "beta", "gamma"}) {
    if (c.node.has("activation_" + key)) attributes[key] = c.real("activation_" + key, 0);
  }
  return c.op(activation, {x}, attributes);
}

Values fused_conv(const Call& c) {
  return {activated(c, plus(c, c.op("Conv", {c[0], c[1], c.optional(2)}, c.node.attributes), 3))};
}

Values fused_matmul(const Call& c) {
  const auto operand = [&](size_t i, const std::string& name) {
    Ints order = iota(c[i].rank());
    if (c.integer("transBatch" + name, 0) != 0 && order.size() > 2)
      std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
    if (c.integer("trans" + name, 0) != 0 && order.size() > 1)
      std::swap(order.back(), order[order.size() - 2]);
    return transposed(c[i], order);
  };
  const Value y = c.op("MatMul", {operand(0, "A"), operand(1, "B")});
  return {c.op("Mul", {y, c.constant(c.real("alpha", 1), y)})};
}

Values skip_norm(const Call& c, bool centred) {
  const Value sum = plus(c, c.op("Add", {c[0], c[1]}), centred ? 4 : 3);
  const Attributes epsilon{{"epsilon", c.real("epsilon", 1e-12)}};
  const Value y = centred ? c.op("LayerNormalization", {sum, c[2], c.optional(3)}, epsilon)
                          : c.op("RMSNormalization", {sum, c[2]}, epsilon);
  return {y, {}, {}, sum};
}

Value positions(const Call& c, int64_t count, const Value& like) {
  return c.arithmetic.exact(Tensor::list(iota(count)), like.type);
}

Values embed_norm(const Call& c) {
  Value sum =
      c.op("Add", {c.op("Gather", {c[2], c[0]}),
                   c.op("Gather", {c[3], c.has(8) ? c[8] : positions(c, c[0].dim(1), c[0])})});
  if (c.has(1)) sum = c.op("Add", {sum, c.op("Gather", {c[4], c[1]})});
  const Value lengths =
      c.has(7) ? c.op("ReduceSum", {c[7]}, {{"axes", Ints{1}}, {"keepdims", int64_t{0}}})
               : c.arithmetic.exact(Tensor::zeros(DType::int32, {c[0].dim(0)}));
  return {c.op("LayerNormalization", {sum, c[5], c[6]}, {{"epsilon", c.real("epsilon", 1e-12)}}),
          lengths, sum};
}

/// Its five weights and the mask are followed by five scales, and then by five zero points.
Values quantised_embed_norm(const Call& c) {
  constexpr size_t kFirstWeights = 2;
  constexpr size_t kWeights = 5;
  constexpr size_t kMask = kFirstWeights + kWeights;
  Values operands{c[0], c.optional(1)};
  for (size_t k = 0; k < kWeights; ++k) {
    const size_t scale = kMask + 1 + k;
    operands.push_back(
        c.has(kFirstWeights + k)
            ? c.op("DequantizeLinear", {c[kFirstWeights + k], c[scale], c[scale + kWeights]})
            : Value());
  }
  operands.push_back(c.optional(kMask));
  return embed_norm(Call{c.node, operands, c.arithmetic});
}

/// Channel-last, with an optional SiLU.
Values fused_group_norm(const Call& c) {
  const bool last = c.integer("channels_last", 1) != 0;
  const Value y =
      c.op("GroupNormalization", {last ? transposed(c[0], {0, 3, 1, 2}) : c[0], c[1], c[2]},
           {{"num_groups", c.node.get<int64_t>("groups")}, {"epsilon", c.real("epsilon", 1e-5)}});
  const Value result = last ? transposed(y, {0, 2, 3, 1}) : y;
  return {c.integer("activation", 0) != 0 ? c.op("Swish", {result}) : result};
}

/// The skip may be one row of channels for each image.
Values skip_group_norm(const Call& c) {
  const Value skip = c[3].rank() == 2 ? reshaped(c[3], {c[3].dim(0), 1, 1, c[3].dim(1)}) : c[3];
  const Value sum = plus(c, c.op("Add", {c[0], skip}), 4);
  return {c.op("com.microsoft.GroupNorm", {sum, c[1], c[2]}, c.node.attributes), sum};
}

/// The first half of the channels, times the Gelu of the second.
Values bias_split_gelu(const Call& c) {
  const Value x = plus(c, c[0], 1);
  const int64_t half = x.dim(-1) / 2;
  const int64_t last = x.rank() - 1;
  return {c.op("Mul", {sliced(x, last, 0, half), c.op("Gelu", {sliced(x, last, half, 2 * half)})})};
}

/// The weights are channel-last too.
Values channel_last_conv(const Call& c) {
  const Ints channel_first{0, 3, 1, 2};
  const Value y = c.op(
      "Conv", {transposed(c[0], channel_first), transposed(c[1], channel_first), c.optional(2)},
      c.node.attributes);
  return {transposed(y, {0, 2, 3, 1})};
}

}  // namespace

void add_fused(Registry& ops) {
  ops["com.microsoft.GroupNorm"] = fused_group_norm;
  ops["com.microsoft.EmbedLayerNormalization"] = embed_norm;
  ops["com.microsoft.QEmbedLayerNormalization"] = quantised_embed_norm;
  ops["com.microsoft.SkipGroupNorm"] = skip_group_norm;
  ops["com.microsoft.BiasSplitGelu"] = bias_split_gelu;
  ops["com.microsoft.NhwcConv"] = channel_last_conv;
  ops["com.microsoft.BiasAdd"] = [](const Call& c) -> Values {
    return {c.op("Add", {c.op("Add", {c[0], c[1]}), c[2]})};
  };
  ops["com.microsoft.GemmFastGelu"] = [](const Call& c) -> Values {
    return {c.op("com.microsoft.FastGelu", {c.op("MatMul", {c[0], c[1]}), c.optional(2)})};
  };
  ops["com.microsoft.FusedConv"] = fused_conv;
  ops["com.microsoft.FusedMatMul"] = ops["com.microsoft.TransposeMatMul"] = fused_matmul;
  ops["com.microsoft.FusedGemm"] = [](const Call& c) -> Values {
    return {activated(c, c.op("Gemm", c.inputs, c.node.attributes))};
  };
  ops["com.microsoft.Gelu"] = ops["com.microsoft.BiasGelu"] = [](const Call& c) -> Values {
    return {c.op("Gelu", {plus(c, c[0], 1)})};
  };
  ops["com.microsoft.FastGelu"] = [](const Call& c) -> Values {
    return {c.op("Gelu", {plus(c, c[0], 1)}, {{"approximate", "tanh"}})};
  };
  ops["com.microsoft.QuickGelu"] = [](const Call& c) -> Values {
    return {c.op("Swish", {c[0]}, {{"alpha", c.real("alpha", 1.702)}})};
  };
  ops["com.microsoft.SkipLayerNormalization"] = [](const Call& c) { return skip_norm(c, true); };
  ops["com.microsoft.SkipSimplifiedLayerNormalization"] = [](const Call& c) {
    return skip_norm(c, false);
  };
}

}  // namespace layerdiff
