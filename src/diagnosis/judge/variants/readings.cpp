// Kernels that take another of the readings which the specification allows.

#include "ops/readings.h"

#include <cmath>

#include "diagnosis/judge/variants/variants.h"
#include "tensor/blocks.h"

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

bool has_wrong_integers(const Attempt& attempt) {
  return attempt.excess.mismatch == Excess::Mismatch::integers;
}

/// An input of integers, with no limit on the elements that stem from a Cast of a float which they
/// cannot hold. Absent if it has no such Cast above it.
Value with_undefined_elements(const Attempt& attempt, const std::string& input) {
  const Replayer& replayer = attempt.replayer;
  Value theirs = replayer.input(attempt.layer, input, attempt.plain);
  if (is_float(theirs.type) || replayer.graph.is_input(input)) return {};
  NameSet floats = replayer.taps.tensors();
  std::erase_if(floats, [&](const std::string& name) {
    return !is_float(replayer.taps[name].declared.value_or(DType::float32));
  });
  bool is_undefined = false;
  Alteration watching;
  watching.observe = [&](size_t id, const Values& inputs, const Values& outputs) {
    if (replayer.graph.node(id).op == "Cast" && is_float(inputs[0].type) && outputs[0].allowance)
      is_undefined |= !is_float(outputs[0].type) && !all_finite(outputs[0].allowance);
  };
  const Value ours =
      replayer.replay(layer_above(replayer.graph, input, floats), attempt.plain, watching);
  if (!is_undefined || !ours.allowance || ours.shape() != theirs.shape()) return {};
  const auto only_unlimited = [](double a) { return std::isinf(a) ? a : 0; };
  theirs.allowance = transform(DType::float32, only_unlimited, ours.allowance);
  return theirs;
}

/// The buckets of relative positions, as in T5, cast the logarithm of 0 and later drop it.
std::optional<Fit> without_undefined_elements(const Attempt& attempt) {
  try {
    Alteration undefined;
    for (const std::string& input : attempt.layer.inputs) {
      if (const Value x = with_undefined_elements(attempt, input)) undefined.values[input] = x;
    }
    if (undefined.values.empty()) return std::nullopt;
    const Value expected = attempt.replayer.replay(attempt.layer, attempt.plain, undefined);
    const Excess excess = excess_of(expected, attempt.actual, attempt.plain);
    return excess.passes() ? std::optional(Fit{excess}) : std::nullopt;
  } catch (const Unsupported&) {
    return std::nullopt;
  }
}

}  // namespace

Variants reading_variants() {
  return {
      {"rounded_scale", "takes the other neighbour where the last bit of its scale decides",
       has_node<picks_nearest>, with_either_reading<picks_nearest>},
      {"empty_range", "gives a tensor of zeros another scale than 1", has_node<finds_a_range>,
       with_either_reading<finds_a_range>},
      {"undefined_cast", "differs only where a Cast above it has no defined result",
       has_wrong_integers, without_undefined_elements},
  };
}

}  // namespace layerdiff
