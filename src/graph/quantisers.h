// The nodes that a quantised graph is made of.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace layerdiff {

/// A Relu or a Clip, which a quantiser's range can stand in for.
bool is_clamp(const Node& node);
bool is_quantiser(const Node& node);
bool is_dequantiser(const Node& node);
/// Whether the node makes or reads codes.
bool is_quantised(const Node& node);
/// The same, or whether it is a float operator with quantised weights or an integer product.
bool computes_with_codes(const Node& node);
/// Whether the node rounds its float input to codes that no tap can show.
bool quantises_inside(const Node& node);

/// Whether the node reads a quantiser's codes with another scale or zero point than they were made
/// with.
bool misreads_codes(const Graph& graph, const Node& node);

/// If the node dequantises codes whose scale is chosen at run time: the quantiser that made them.
std::optional<size_t> dynamic_quantiser_of(const Graph& graph, const Node& node);

/// Whether the node rounds a tensor that depends on the graph's inputs to codes.
bool rounds_activations(const Graph& graph, const Node& node);
/// Whether any node does.
bool rounds_activations(const Graph& graph);

}  // namespace layerdiff
