#pragma once

#include "graph/graph.h"

namespace layerdiff {

/// Whether the node draws random numbers, so that it cannot be replayed.
inline bool is_random(const Node& node) {
  return node.domain.empty() &&
         (node.op.starts_with("Random") || node.op == "Bernoulli" || node.op == "Multinomial");
}

}  // namespace layerdiff
