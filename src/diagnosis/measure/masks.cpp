#include "diagnosis/measure/masks.h"

#include <algorithm>
#include <cmath>

#include "comparators/statistics.h"
#include "diagnosis/measure/excess.h"
#include "graph/cut.h"
#include "tensor/blocks.h"

namespace layerdiff {
namespace {

bool only_reaches_softmax(const Graph& graph, const std::string& tensor, int depth) {
  static const NameSet kPassesOn{"Add",     "Mul",       "Where",   "Max",   "Cast",     "Expand",
                                 "Reshape", "Unsqueeze", "Squeeze", "Slice", "Identity", "Tile"};
  const auto leads_there = [&](size_t id) {
    const Node& node = graph.node(id);
    return node.op == "Softmax" || (depth > 0 && kPassesOn.contains(node.op) &&
                                    only_reaches_softmax(graph, node.outputs[0], depth - 1));
  };
  return !graph.is_output(tensor) && std::ranges::all_of(graph.consumers(tensor), leads_there);
}

}  // namespace

bool goes_only_into_softmax(const Graph& graph, const std::string& tensor) {
  constexpr int kMostNodesToSoftmax = 8;  // Chosen: more than any exporter's mask passes.
  return only_reaches_softmax(graph, tensor, kMostNodesToSoftmax);
}

double error_beside_masks(const Graph& graph, const std::string& tensor, const Tensor& wanted,
                          const Tensor& other) {
  if (wanted.shape() != other.shape() || !goes_only_into_softmax(graph, tensor))
    return static_cast<double>(compare(wanted, other).error_squares);
  double squares = 0;
  each(
      [&](double a, double b) {
        if (std::max(a, b) > -kMaskSize && std::isfinite(a - b)) squares += (a - b) * (a - b);
      },
      wanted, other);
  return squares;
}

}  // namespace layerdiff
