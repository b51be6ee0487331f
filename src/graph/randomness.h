#pragma once

#include "graph/graph.h"

namespace layerdiff {

/// Whether the node draws random numbers, so that it cannot be replayed.
inline bool is_random(const Node& node) {
  return node.domain.empty() &&
         (node.op.starts_with("Random") || node.op == "Bernoulli" || node.op == "Multinomial");
}

/// A Dropout draws them too, but only if an input says that it is training.
inline bool may_be_random(const Node& node) {
  return is_random(node) || (node.op == "Dropout" && node.inputs.size() > 2);
}

}  // namespace layerdiff
