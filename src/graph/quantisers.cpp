#include "graph/quantisers.h"

#include <algorithm>
#include <set>

namespace layerdiff {

bool is_clamp(const Node& node) { return node.op == "Relu" || node.op == "Clip"; }
bool is_quantiser(const Node& node) { return node.op == "QuantizeLinear"; }
bool is_dequantiser(const Node& node) { return node.op == "DequantizeLinear"; }

bool is_quantised(const Node& node) {
  return node.op.ends_with("uantizeLinear") || node.op.starts_with("QLinear") || node.op == "QGemm";
}

bool computes_with_codes(const Node& node) {
  static const std::set<std::string> kOps{
      "ConvInteger", "MatMulInteger",        "MatMulIntegerToFloat", "MatMulNBits",
      "MatMulBnb4",  "GatherBlockQuantized", "QAttention",           "QEmbedLayerNormalization"};
  return is_quantised(node) || quantises_inside(node) || kOps.contains(node.op);
}

bool quantises_inside(const Node& node) {
  return node.op == "DynamicQuantizeMatMul" || node.op == "DynamicQuantizeLSTM";
}

bool misreads_codes(const Graph& graph, const Node& node) {
  const auto above = is_dequantiser(node) ? graph.producer(node.inputs[0]) : std::nullopt;
  if (!above || !is_quantiser(graph.node(*above))) return false;
  const Names& made_with = graph.node(*above).inputs;
  const TensorMap& constants = graph.constants();
  for (size_t i = 1; i < std::min(node.inputs.size(), made_with.size()); ++i) {
    if (!constants.contains(node.inputs[i]) || !constants.contains(made_with[i])) continue;
    const Tensor& ours = constants.at(node.inputs[i]);
    const Tensor& theirs = constants.at(made_with[i]);
    if (ours.type() == theirs.type() && ours.shape() == theirs.shape() && !identical(ours, theirs))
      return true;
  }
  return false;
}

std::optional<size_t> dynamic_quantiser_of(const Graph& graph, const Node& node) {
  if (!is_dequantiser(node) || graph.is_static(node.inputs.at(1))) return std::nullopt;
  const auto above = graph.producer(node.inputs[0]);
  return above && is_quantiser(graph.node(*above)) ? above : std::nullopt;
}

bool rounds_activations(const Graph& graph, const Node& node) {
  const bool rounds = quantises_inside(node) || (is_quantised(node) && !is_dequantiser(node));
  return rounds && !graph.is_static(node.outputs[0]);
}

bool rounds_activations(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(),
                             [&](const Node& node) { return rounds_activations(graph, node); });
}

}  // namespace layerdiff
