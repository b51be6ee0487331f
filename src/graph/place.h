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

/// A node of another format may take several of the reference's operators. One of them bears its
/// name, and the others are called "NAME/#part". This gives the NAME of any of them.
std::string name_of_whole(const std::string& node);

}  // namespace layerdiff
