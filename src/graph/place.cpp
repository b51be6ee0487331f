#include "graph/place.h"

#include "graph/quantisers.h"

namespace layerdiff {

Place place_of(const Graph& graph, const Layer& layer) {
  constexpr size_t kMostOpsNamed = 3;  // More would not fit a column of the table.
  Place place{graph.node(layer.nodes.back()).name,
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
    ops.push_back(node.op);
    place.name = node.name;  // A quantised unit goes by its operator.
  }
  if (ops.empty()) ops = {graph.node(layer.nodes.back()).op};
  if (ops.size() > kMostOpsNamed) ops = {text(ops.size(), " nodes to ", ops.back())};
  place.op = list_of(ops, "+");
  return place;
}

}  // namespace layerdiff
