// The fused float operators that ONNX Runtime's optimiser writes into a model.

#include <cmath>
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
  if (c.integer("transBatchA", 0) != 0 || c.integer("transBatchB", 0) != 0)
    throw Unsupported("transposed batch axes");
  const auto operand = [&](size_t i, const char* flag) {
    Ints order = iota(c[i].rank());
    if (c.integer(flag, 0) != 0 && order.size() > 1)
      std::swap(order.back(), order[order.size() - 2]);
    return transposed(c[i], order);
  };
  const Value y = c.op("MatMul", {operand(0, "transA"), operand(1, "transB")});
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

/// An encoder's self-attention, with its projections. The mask is lengths, or ones and zeros.
Values attention(const Call& c) {
  const int64_t batch = c[0].dim(0);
  const int64_t tokens = c[0].dim(1);
  const int64_t heads = c.node.get<int64_t>("num_heads");
  const bool plain_mask =
      !c.has(3) || c[3].shape() == Shape{batch} || c[3].shape() == Shape{batch, tokens};
  if (!plain_mask || c.has(4) || c.integer("unidirectional", 0) != 0 ||
      c.integer("do_rotary", 0) != 0) {
    throw Unsupported("Attention with a past, rotary positions, or a causal or 3D mask");
  }
  const Ints sizes = c.node.get("qkv_hidden_sizes", Ints(3, c[1].dim(1) / 3));
  require(heads > 0 && sizes.size() == 3, "num_heads or qkv_hidden_sizes is not possible");
  const Value projected = plus(c, c.op("MatMul", {c[0], c[1]}), 2);
  const auto by_head = [&](int64_t begin, int64_t size, const Ints& order) {
    const Value part =
        c.op("Slice", {projected},
             {{"starts", Ints{begin}}, {"ends", Ints{begin + size}}, {"axes", Ints{2}}});
    return transposed(reshaped(part, {batch, tokens, heads, size / heads}), order);
  };
  const Value q = by_head(0, sizes[0], {0, 2, 1, 3});
  const double scale =
      c.real("scale", 0) != 0 ? c.real("scale", 0) : 1 / std::sqrt(static_cast<double>(q.dim(3)));
  Value scores = c.op("Mul", {c.op("MatMul", {q, by_head(sizes[0], sizes[1], {0, 2, 3, 1})}),
                              c.constant(scale, q)});
  if (c.has(3)) {
    const Value kept = c[3].rank() == 1
                           ? c.op("Less", {positions(c, tokens, c[3]), reshaped(c[3], {batch, 1})})
                           : c[3];
    const Value penalty =
        c.op("Where", {kept, c.constant(0, q), c.constant(c.real("mask_filter_value", -10000), q)});
    scores = c.op("Add", {scores, reshaped(penalty, {batch, 1, 1, tokens})});
  }
  const Value mixed = c.op("MatMul", {c.op("Softmax", {plus(c, scores, 5)}),
                                      by_head(sizes[0] + sizes[1], sizes[2], {0, 2, 1, 3})});
  return {reshaped(transposed(mixed, {0, 2, 1, 3}), {batch, tokens, sizes[2]})};
}

}  // namespace

void add_fused(Registry& ops) {
  ops["com.microsoft.Attention"] = attention;
  ops["com.microsoft.EmbedLayerNormalization"] = embed_norm;
  ops["com.microsoft.FusedConv"] = fused_conv;
  ops["com.microsoft.FusedMatMul"] = fused_matmul;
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
