#include "diagnosis/attribute/exchanged_inputs.h"

#include <algorithm>

#include "diagnosis/judge/judgement.h"

namespace layerdiff {
namespace {

bool reads_any(const KernelCheck& kernel, const Names& inputs) {
  return std::ranges::find_first_of(kernel.layer.inputs, inputs) != kernel.layer.inputs.end();
}

/// Whether each faulty layer reads a moved input, and each layer that reads one then passes.
bool puts_all_right(const LayerChecks& checks, const NameMap& sources) {
  Names moved;
  Replayer replayer = *checks.target.kernels;
  const TensorMap& given = checks.target.kernels->taps.inputs();
  for (const auto& [input, source] : sources) {
    const Tensor& own = given.at(input);
    const Tensor& other = given.at(source);
    if (own.type() != other.type() || own.size() != other.size()) return false;
    replayer.taps.set_input(input, other.reshaped(own.shape()));
    moved.push_back(input);
  }
  const auto stays_faulty = [&](const KernelCheck& kernel) {
    return kernel.is_faulty() && !reads_any(kernel, moved);
  };
  const auto fails_then = [&](const KernelCheck& kernel) {
    if (kernel.judgement.status == Status::unchecked || !reads_any(kernel, moved)) return false;
    const Layer& layer = kernel.layer;
    const Value expected = replayer.replay(layer, replayer.arithmetic);
    return judge_layer(replayer, layer, expected, replayer.actual(layer)).status > Status::overflow;
  };
  try {
    return std::ranges::none_of(checks.kernels, stays_faulty) &&
           std::ranges::none_of(checks.kernels, fails_then);
  } catch (const Unsupported&) {
    return false;
  }
}

}  // namespace

std::optional<NameMap> find_exchanged_inputs(const Evidence& evidence) {
  constexpr size_t kMostInputs = 5;  // They have 120 orders, and each costs some replays.
  const LayerChecks& checks = evidence.checks;
  Names suspects;
  for (const Graph::Input& input : evidence.job.executed().inputs()) {
    const auto is_faulty_reader = [&](const KernelCheck& kernel) {
      return kernel.is_faulty() && reads_any(kernel, {input.name});
    };
    if (!evidence.aligned.known_inputs.contains(input.name) &&
        std::ranges::any_of(checks.kernels, is_faulty_reader))
      suspects.push_back(input.name);
  }
  if (suspects.size() > kMostInputs) return std::nullopt;
  std::ranges::sort(suspects);
  for (Names order = suspects; std::ranges::next_permutation(order).found;) {
    NameMap sources;
    for (size_t i = 0; i < order.size(); ++i) {
      if (order[i] != suspects[i]) sources[suspects[i]] = order[i];
    }
    if (puts_all_right(checks, sources)) return sources;
  }
  return std::nullopt;
}

}  // namespace layerdiff
