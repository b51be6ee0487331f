// The nodes that a quantised graph is made of.
#pragma once

#include "graph/graph.h"

namespace layerdiff {

/// A Relu or a Clip, which a quantiser's range can stand in for.
bool is_clamp(const Node& node);
bool is_quantiser(const Node& node);
bool is_dequantiser(const Node& node);
/// Whether the node makes or reads codes.
bool is_quantised(const Node& node);

/// Whether the node rounds a tensor that depends on the graph's inputs to codes.
bool rounds_activations(const Graph& graph, const Node& node);

}  // namespace layerdiff
