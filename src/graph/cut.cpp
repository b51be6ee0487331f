#include "graph/cut.h"

#include <algorithm>
#include <utility>

namespace layerdiff {
namespace {

/// `is_left_out` says of a node that the layer is to borrow its results.
template <class IsCut, class IsLeftOut>
Layer walk_up(const Graph& graph, const std::string& tensor, const IsCut& is_cut,
              const IsLeftOut& is_left_out) {
  std::set<size_t> nodes;
  NameSet inputs;
  NameSet borrowed;
  Names pending{tensor};
  while (!pending.empty()) {
    const std::string name = std::move(pending.back());
    pending.pop_back();
    const auto id = graph.producer(name);
    if (!id || nodes.contains(*id)) continue;
    if (name != tensor && is_left_out(*id)) {
      borrowed.insert(name);
      continue;
    }
    nodes.insert(*id);
    for (const std::string& input : graph.node(*id).inputs) {
      if (graph.is_input(input) || is_cut(input)) {
        inputs.insert(input);
      } else {
        pending.push_back(input);
      }
    }
  }
  return {tensor,
          {nodes.begin(), nodes.end()},
          {inputs.begin(), inputs.end()},
          {borrowed.begin(), borrowed.end()}};
}

}  // namespace

Layer layer_cut_where(const Graph& graph, const std::string& tensor,
                      const std::function<bool(const std::string&)>& is_cut) {
  return walk_up(graph, tensor, is_cut, [](size_t) { return false; });
}

Layer layer_above(const Graph& graph, const std::string& tensor, const NameSet& cuts) {
  return layer_cut_where(graph, tensor, [&](const auto& name) { return cuts.contains(name); });
}

std::vector<Layer> cut_without_repeats(const Graph& graph, const NameSet& cuts) {
  // Chosen: more than the masks and position tables that the layers of a transformer share.
  constexpr int kMostRepeated = 128;
  const auto is_cut = [&](const std::string& name) { return cuts.contains(name); };
  std::vector<bool> taken(graph.nodes().size());
  std::vector<Layer> layers;
  for (const std::string& tensor : graph.computed()) {
    if (!is_cut(tensor)) continue;
    int repeated = 0;
    Layer layer = walk_up(graph, tensor, is_cut,
                          [&](size_t id) { return taken[id] && ++repeated > kMostRepeated; });
    if (!layer.borrowed.empty())
      layer = walk_up(graph, tensor, is_cut, [&](size_t id) -> bool { return taken[id]; });
    for (const size_t id : layer.nodes) taken[id] = true;
    layers.push_back(std::move(layer));
  }
  return layers;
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
