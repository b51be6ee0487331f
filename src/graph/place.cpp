#include "graph/place.h"

#include "graph/quantisers.h"

namespace layerdiff {
namespace {

/// The node that bears the name of the whole may also say what that format calls the operator.
std::string op_as_shown(const Node& node) {
  return node.get<std::string>("layerdiff.shown_as", node.op);
}

}  // namespace

std::string name_of_whole(const std::string& node) { return node.substr(0, node.rfind("/#")); }

Place place_of(const Graph& graph, const Layer& layer) {
  constexpr size_t kMostOpsNamed = 3;  // More would not fit a column of the table.
  Place place{name_of_whole(graph.node(layer.nodes.back()).name),
              layer.tensor,
              "",
              {},
              layer.nodes.back() + 1,
              layer.inputs};
  Names ops;
  for (const size_t id : layer.nodes) {
    const Node& node = graph.node(id);
    if (node.op == "Constant" && id != layer.nodes.back()) continue;
    place.nodes.push_back(node.name);
    const bool prepares_weights = graph.is_static(node.outputs[0]) && id != layer.nodes.back();
    if (is_quantiser(node) || is_dequantiser(node) || prepares_weights) continue;
    place.name = name_of_whole(node.name);  // A quantised unit goes by its operator.
    if (place.name == node.name) ops.push_back(op_as_shown(node));
  }
  if (ops.empty()) ops = {op_as_shown(graph.node(layer.nodes.back()))};
  if (ops.size() > kMostOpsNamed) ops = {text(ops.size(), " nodes to ", ops.back())};
  place.op = list_of(ops, "+");
  return place;
}

}  // namespace layerdiff
