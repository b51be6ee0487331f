// Cutting a graph at chosen tensors.
#pragma once

#include <functional>
#include <set>
#include <string>

#include "graph/graph.h"

namespace layerdiff {

using NameSet = std::set<std::string>;

/// The nodes between a tensor and the nearest cut tensors above it.
struct Layer {
  std::string tensor;
  NodeIds nodes;  ///< The last one produces `tensor`.
  Names inputs;   ///< The cut tensors and graph inputs that they read. Constants are not listed.
  /// Set only by `cut_without_repeats`: the uncut tensors that they take from earlier layers.
  Names borrowed;
};

/// `tensor` must be produced by a node.
Layer layer_above(const Graph& graph, const std::string& tensor, const NameSet& cuts);
/// The same, with the cuts as a test.
Layer layer_cut_where(const Graph& graph, const std::string& tensor,
                      const std::function<bool(const std::string&)>& is_cut);
/// One layer for each cut tensor that a node produces, in execution order.
std::vector<Layer> cut_into_layers(const Graph& graph, const NameSet& cuts);
/// The same, but a layer that would repeat very many nodes of earlier layers has only its own, and
/// borrows what the others compute. So all layers together grow no faster than the graph.
std::vector<Layer> cut_without_repeats(const Graph& graph, const NameSet& cuts);
/// Everything computed from `tensors`, and those themselves.
NameSet downstream_of(const Graph& graph, NameSet tensors);

}  // namespace layerdiff
