#include "graph/place.h"

#include "graph/quantisers.h"

namespace layerdiff {
namespace {

/// A node of another format may take several of the reference's operators. One bears its name, and
/// the others are called "NAME/part".
bool is_part_of_another(const Node& node, const NameSet& names) {
  const size_t slash = node.name.rfind('/');
  return slash != std::string::npos && names.contains(node.name.substr(0, slash));
}

}  // namespace

Place place_of(const Graph& graph, const Layer& layer) {
  constexpr size_t kMostOpsNamed = 3;  // More would not fit a column of the table.
  Place place{"", layer.tensor, "", {}, layer.nodes.back() + 1, layer.inputs};
  NameSet names;
  for (const size_t id : layer.nodes) names.insert(graph.node(id).name);
  Names ops;
  const Node* last = &graph.node(layer.nodes.back());
  for (const size_t id : layer.nodes) {
    const Node& node = graph.node(id);
    if (node.op == "Constant" && id != layer.nodes.back()) continue;
    place.nodes.push_back(node.name);
    if (is_part_of_another(node, names)) continue;
    last = &node;
    const bool prepares_weights = graph.is_static(node.outputs[0]) && id != layer.nodes.back();
    if (is_quantiser(node) || is_dequantiser(node) || prepares_weights) continue;
    ops.push_back(node.op);
    place.name = node.name;  // A quantised unit goes by its operator.
  }
  if (ops.empty()) {
    place.name = last->name;
    ops = {last->op};
  }
  if (ops.size() > kMostOpsNamed) ops = {text(ops.size(), " nodes to ", ops.back())};
  place.op = list_of(ops, "+");
  return place;
}

}  // namespace layerdiff
