// An attention mask is a large negative number before a Softmax. How large makes no difference.
#pragma once

#include <string>

#include "graph/graph.h"

namespace layerdiff {

/// Perhaps through nodes that add to it or move it.
bool goes_only_into_softmax(const Graph& graph, const std::string& tensor);

/// The sum of squared differences between two values of a tensor. Before a Softmax it leaves out
/// the elements that both mask, whose rounding would swamp all else.
double error_beside_masks(const Graph& graph, const std::string& tensor, const Tensor& wanted,
                          const Tensor& other);

}  // namespace layerdiff
