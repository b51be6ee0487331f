#include "graph/quantisers.h"

namespace layerdiff {

bool is_clamp(const Node& node) { return node.op == "Relu" || node.op == "Clip"; }
bool is_quantiser(const Node& node) { return node.op == "QuantizeLinear"; }
bool is_dequantiser(const Node& node) { return node.op == "DequantizeLinear"; }

bool is_quantised(const Node& node) {
  return node.op.ends_with("uantizeLinear") || node.op.starts_with("QLinear") || node.op == "QGemm";
}

bool rounds_activations(const Graph& graph, const Node& node) {
  return is_quantised(node) && !is_dequantiser(node) && !graph.is_static(node.outputs[0]);
}

}  // namespace layerdiff
