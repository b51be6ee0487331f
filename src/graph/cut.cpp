#include "graph/cut.h"

#include <algorithm>

namespace layerdiff {

Layer layer_above(const Graph& graph, const std::string& tensor, const NameSet& cuts) {
  std::set<size_t> nodes;
  NameSet inputs;
  Names pending{tensor};
  while (!pending.empty()) {
    const auto id = graph.producer(pending.back());
    pending.pop_back();
    if (!id || !nodes.insert(*id).second) continue;
    for (const std::string& name : graph.node(*id).inputs) {
      if (graph.is_input(name) || cuts.contains(name)) {
        inputs.insert(name);
      } else {
        pending.push_back(name);
      }
    }
  }
  return {tensor, {nodes.begin(), nodes.end()}, {inputs.begin(), inputs.end()}};
}

std::vector<Layer> cut_into_layers(const Graph& graph, const NameSet& cuts) {
  std::vector<Layer> layers;
  for (const std::string& tensor : graph.computed()) {
    if (cuts.contains(tensor)) layers.push_back(layer_above(graph, tensor, cuts));
  }
  return layers;
}

NameSet downstream_of(const Graph& graph, NameSet tensors) {
  const auto reached = [&](const std::string& name) { return tensors.contains(name); };
  for (const Node& node : graph.nodes()) {
    if (std::ranges::none_of(node.inputs, reached)) continue;
    tensors.insert(node.outputs.begin(), node.outputs.end());
    tensors.erase("");
  }
  return tensors;
}

}  // namespace layerdiff
