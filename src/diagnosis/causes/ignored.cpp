// An attribute or an optional input that the target leaves at its default.

#include <cmath>

#include "diagnosis/causes/site.h"
#include "ops/movement.h"

namespace layerdiff {
namespace {

/// " of 2", or nothing for an attribute that is too long to quote.
std::string quoted_value(const Attribute& value) {
  if (const auto* integer = std::get_if<int64_t>(&value)) return text(" of ", *integer);
  if (const auto* real = std::get_if<double>(&value)) return text(" of ", *real);
  if (const auto* word = std::get_if<std::string>(&value)) return text(" of ", *word);
  if (const auto* list = std::get_if<Ints>(&value)) return text(" of ", show(*list));
  return "";
}

/// Some attributes have a cause of their own.
const char* id_for(const std::string& key) {
  return key == "epsilon" ? "epsilon" : kIgnoredAttribute;
}

void suspect_attributes(Site& site) {
  for (const auto& [key, value] : site.node().attributes) {
    const Cause cause{
        .id = id_for(key),
        .text = text("the attribute '", key, "'", quoted_value(value), " is ignored")};
    const auto without = [&site, name = key](const Call& c) {
      Node plain = c.node;
      plain.attributes.erase(name);
      return site.run(Call{plain, c.inputs, c.arithmetic}, c.inputs);
    };
    site.test(cause, without);
    site.test_with_its_like(cause, without);
  }
}

void suspect_inputs(Site& site) {
  const Node& node = site.node();
  const bool any_number = site.is({"Sum", "Mean", "Max", "Min", "Concat"});
  if (site.is({"Einsum", "SequenceConstruct"})) return;
  for (size_t i = any_number ? 0 : 1; i < site.inputs().size(); ++i) {
    if (!site.inputs()[i] || site.inputs().size() == 1) continue;
    const char* id = any_number ? "missing_operand" : kIgnoredAttribute;
    if (node.op.ends_with("uantizeLinear")) id = "zero_point";
    // The reference refuses a node that lacks a required input, and so the hypothesis is false.
    site.test(id, text("input ", i, ", '", node.inputs[i], "', is ignored"), [&](const Call& c) {
      if (!any_number) return site.run_with(c, i, {});
      Values others = c.inputs;
      others.erase(others.begin() + static_cast<int64_t>(i));
      return site.run(c, others);
    });
  }
}

/// The standard Attention without a mask or a cache.
Value plain_attention(const Call& c) {
  constexpr int64_t kSplitRank = 4;
  const bool packed = c[0].rank() < kSplitRank;
  const auto heads = [&](const Value& x, const char* key) {
    if (!packed) return x;
    const int64_t count = c.node.get<int64_t>(key);
    return transposed(reshaped(x, {x.dim(0), x.dim(1), count, x.dim(2) / count}), {0, 2, 1, 3});
  };
  const Value q = heads(c[0], "q_num_heads");
  const auto shared = [&](const Value& x) {
    Ints sources = iota(q.dim(1));
    for (int64_t& head : sources) head = head * x.dim(1) / q.dim(1);
    return c.op("Gather", {x, c.constant(sources)}, {{"axis", int64_t{1}}});
  };
  const Value keys = transposed(shared(heads(c[1], "kv_num_heads")), {0, 1, 3, 2});
  const Value scale = c.constant(c.real("scale", 1 / std::sqrt(q.dim(-1))), q);
  const Value weights = c.op("Softmax", {c.op("Mul", {c.op("MatMul", {q, keys}), scale})});
  Value y = c.op("MatMul", {weights, shared(heads(c[2], "kv_num_heads"))});
  if (!packed) return y;
  return reshaped(transposed(y, {0, 2, 1, 3}), {y.dim(0), y.dim(2), y.dim(1) * y.dim(-1)});
}

/// Its function body has its attributes built in, so it is computed anew.
void suspect_attention_mask(Site& site) {
  constexpr size_t kMask = 3;
  const bool causal = site.node().get<int64_t>("is_causal", 0) != 0;
  if (!causal && (site.inputs().size() <= kMask || !site.inputs()[kMask])) return;
  site.test({.id = kIgnoredAttribute,
             .text = text(causal ? "the attribute 'is_causal'" : "the mask",
                          " is ignored, so each query sees every key"),
             .remedy = causal ? "give the causal mask as the input attn_mask"
                              : "write the attention with MatMul and Softmax"},
            plain_attention);
}

}  // namespace

void suspect_ignored(Site& site) {
  if (site.is({"Attention"}) && site.node().domain.empty()) suspect_attention_mask(site);
  // A function body, a subgraph and the outside evaluator know only the node as it was.
  if (find_operator(site.node()) == nullptr) return;
  suspect_attributes(site);
  suspect_inputs(site);
}

}  // namespace layerdiff
