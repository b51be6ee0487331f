#pragma once

#include <string>

#include "graph/cut.h"

namespace layerdiff {

/// A layer in the terms of the user's model.
struct Place {
  std::string name;
  std::string tensor;
  std::string op;
  Names nodes;
  size_t order = 0;  ///< Grows along the graph; 0 for an input.
  Names inputs;      ///< The taps and graph inputs that it reads.
};

Place place_of(const Graph& graph, const Layer& layer);

}  // namespace layerdiff
