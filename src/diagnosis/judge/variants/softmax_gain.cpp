#include "diagnosis/judge/variants/softmax_gain.h"

#include <cmath>

#include "graph/quantisers.h"
#include "tensor/blocks.h"

namespace layerdiff {
namespace {

/// PyTorch's attention passes it through a Where, which clears the rows that are wholly masked.
bool is_result_of_softmax(const Graph& graph, const std::string& tensor) {
  const auto id = graph.producer(tensor);
  if (id && graph.node(*id).op == "Where") {
    const auto above = graph.producer(graph.node(*id).inputs.back());
    return above && graph.node(*above).op == "Softmax";
  }
  return id && graph.node(*id).op == "Softmax";
}

}  // namespace

double gain_by_whole_factor(double step) {
  constexpr double kLeastFactor = 127;  // Below it, the loss could be 1% of the value or more.
  const double factor = std::floor(static_cast<float>(1 / step));
  return factor < kLeastFactor ? 1 : factor * step;
}

double gain_by_whole_divisor(double step) {
  constexpr double kLeastDivisor = 16;  // Chosen. Below it, the gain could be 6% or more.
  const double divisor = 0x1p16 * step;
  return divisor < kLeastDivisor ? 1 : divisor / std::floor(divisor);
}

Alteration scaled_softmax(const Replayer& replayer, const Layer& layer, const Arithmetic& how,
                          double (*gain_of)(double step)) {
  const Graph& graph = replayer.graph;
  const NameSet inputs(layer.inputs.begin(), layer.inputs.end());
  Alteration scaled;
  for (const size_t id : layer.nodes) {
    const Node& node = graph.node(id);
    if (!is_quantiser(node)) continue;
    const std::string& real = node.inputs[0];
    const auto scale = graph.constants().find(node.inputs.at(1));
    if (!is_result_of_softmax(graph, real) || inputs.contains(real) ||
        scale == graph.constants().end() || scale->second.size() != 1)
      continue;
    const double gain = gain_of(scale->second.at(0));
    if (gain == 1) continue;
    Value y = replayer.replay(layer_above(graph, real, inputs), how, scaled);
    y.data = transform(y.data.type(), [=](double p) { return p * gain; }, y.data);
    scaled.values[real] = y;
  }
  return scaled;
}

}  // namespace layerdiff
