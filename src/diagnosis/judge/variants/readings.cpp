// Kernels that take the other of two readings which the specification allows.

#include "ops/readings.h"

#include "diagnosis/judge/variants/variants.h"

namespace layerdiff {
namespace {

bool picks_nearest(const Node& node) {
  return (node.op == "Resize" || node.op == "Upsample") &&
         node.get<std::string>("mode", "nearest") == "nearest";
}

bool finds_a_range(const Node& node) { return node.op == "DynamicQuantizeLinear"; }

template <bool (*kIsAmbiguous)(const Node&)>
bool has_node(const Attempt& attempt) {
  return attempt.any_node(kIsAmbiguous);
}

/// The nodes are opened in order, so that each sees what those above it allow.
template <bool (*kIsAmbiguous)(const Node&)>
std::optional<Fit> with_either_reading(const Attempt& attempt) {
  const Replayer& replayer = attempt.replayer;
  Alteration opened;
  for (const size_t id : attempt.layer.nodes) {
    Node node = replayer.graph.node(id);
    if (!kIsAmbiguous(node)) continue;
    Values operands;
    Alteration watching = opened;
    watching.observe = [&](size_t seen, const Values& inputs, const Values& /*outputs*/) {
      if (seen == id) operands = inputs;
    };
    if (!attempt.excess_with(attempt.plain, watching) || operands.empty()) return std::nullopt;
    node.attributes[kEitherReading] = int64_t{1};
    const Values results = replayer.interpreter.run(node, operands, attempt.plain);
    for (size_t i = 0; i < results.size(); ++i) opened.values[node.outputs[i]] = results[i];
  }
  return attempt.fit(attempt.plain, opened);
}

}  // namespace

Variants reading_variants() {
  return {
      {"rounded_scale", "takes the other neighbour where the last bit of its scale decides",
       has_node<picks_nearest>, with_either_reading<picks_nearest>},
      {"empty_range", "gives a tensor of zeros another scale than 1", has_node<finds_a_range>,
       with_either_reading<finds_a_range>},
  };
}

}  // namespace layerdiff
