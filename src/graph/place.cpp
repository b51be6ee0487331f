#include "graph/place.h"

#include "graph/quantisers.h"

namespace layerdiff {
namespace {

/// A node of another format may take several of the reference's operators. One of them bears its
/// name, and the others are called "NAME/#part".
std::string name_of_whole(const Node& node) { return node.name.substr(0, node.name.rfind("/#")); }

}  // namespace

Place place_of(const Graph& graph, const Layer& layer) {
  constexpr size_t kMostOpsNamed = 3;  // More would not fit a column of the table.
  Place place{name_of_whole(graph.node(layer.nodes.back())),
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
    place.name = name_of_whole(node);  // A quantised unit goes by its operator.
    if (place.name == node.name) ops.push_back(node.op);
  }
  if (ops.empty()) ops = {graph.node(layer.nodes.back()).op};
  if (ops.size() > kMostOpsNamed) ops = {text(ops.size(), " nodes to ", ops.back())};
  place.op = list_of(ops, "+");
  return place;
}

}  // namespace layerdiff
