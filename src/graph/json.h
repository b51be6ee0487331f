// The JSON form of a graph, as docs/formats.md describes it. Tensors travel beside the text.
#pragma once

#include <string>

#include "graph/graph.h"

namespace layerdiff {

struct GraphDocument {
  std::string json;
  TensorMap tensors;  ///< Constants and tensor attributes, by the keys that the text gives them.
};

/// A tensor that the document leaves out is absent in the graph, which then only shows structure.
GraphPtr graph_from_json(const GraphDocument& document);
GraphDocument graph_to_json(const Graph& graph);

}  // namespace layerdiff
