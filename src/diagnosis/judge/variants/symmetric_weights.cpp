#include "diagnosis/judge/variants/symmetric_weights.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "graph/quantisers.h"
#include "ops/movement.h"
#include "ops/registry.h"
#include "runtime/quantise.h"
#include "tensor/blocks.h"
#include "tensor/layout.h"

namespace layerdiff {

Alteration symmetric_weights(const Replayer& replayer, const Layer& layer, const Arithmetic& how) {
  // Both chosen: a step that grows by less is the same one, and a weight this many steps from the
  // nearest code is next to a tie.
  constexpr double kSameStep = 1.001;
  constexpr double kNearTie = 0.48;
  Alteration rounded_again;
  const Graph& graph = replayer.graph;
  for (const size_t id : layer.nodes) {
    const Node& node = graph.node(id);
    if (!is_dequantiser(node) || !graph.is_static(node.outputs[0])) continue;
    const auto axis = channel_axis(graph, node.outputs[0]);
    const auto codes = graph.constants().find(node.inputs[0]);
    if (!axis || codes == graph.constants().end() || bits_of(codes->second.type()) != 8 ||
        is_float(codes->second.type()) || codes->second.rank() < 2)
      continue;
    const auto is_constant = [&](const auto& name) { return graph.constants().contains(name); };
    if (!std::ranges::all_of(node.inputs, is_constant)) continue;
    const Values operands = Frame(graph, how).inputs_of(node);
    const Call c{node, operands, how};
    const Value& scale = c[1];
    if (scale.data.size() != 1) continue;
    Value weights = replayer.interpreter.run(node, c.inputs, how).front();
    Ints others = iota(weights.rank());
    others.erase(others.begin() + resolve_axis(*axis, weights.rank()));
    const double step = scale.data.at(0);
    const Tensor steps = expanded(transform(
                                      weights.data.type(),
                                      [=](double low, double high) {
                                        return std::max({low / INT8_MIN, high / INT8_MAX, step});
                                      },
                                      c.op("ReduceMin", {weights, c.constant(others)}).data,
                                      c.op("ReduceMax", {weights, c.constant(others)}).data),
                                  weights.shape());
    const double unchanged = kSameStep * step;
    if (largest_finite(steps) < unchanged) continue;
    // Next to a tie, the hardware may round the other way.
    const auto slack = [=](double w, double s) {
      return s > unchanged && std::abs(std::remainder(w, s)) > kNearTie * s ? s / 2 : 0;
    };
    const auto rounded = [](double w, double s) { return std::round(w / s) * s; };
    weights.allowance = transform(weights.data.type(), slack, weights.data, steps);
    weights.data = transform(weights.data.type(), rounded, weights.data, steps);
    weights.reach = kElementLimit;
    rounded_again.values[node.outputs[0]] = weights;
  }
  return rounded_again;
}

}  // namespace layerdiff
