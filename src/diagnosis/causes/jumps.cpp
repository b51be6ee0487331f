// Rounding that tips a later decision, so that the output jumps.

#include <algorithm>
#include <cmath>

#include "comparators/metrics.h"
#include "diagnosis/causes/losses.h"
#include "tensor/blocks.h"

namespace layerdiff {
namespace {

using Named = std::map<std::string, Value>;

/// The nodes below `tensor` whose result can jump.
NodeIds decisions_below(const Graph& graph, const std::string& tensor) {
  static const NameSet kDecisions{"Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal",
                                  "Sign",    "Floor",          "Ceil", "Round",       "Atan"};
  const NameSet below = downstream_of(graph, {tensor});
  NodeIds ids;
  for (size_t id = 0; id < graph.nodes().size(); ++id) {
    const Node& node = graph.node(id);
    if (kDecisions.contains(node.op) && below.contains(node.outputs[0]) &&
        node.outputs[0] != tensor)
      ids.push_back(id);
  }
  return ids;
}

/// The decisions and the outputs of a run of the reference. `error`, if given, is added to the
/// suspect's tensor. The tensors in `held` keep those values.
Named rerun(const Suspect& suspect, const NodeIds& decisions, const Tensor& error,
            const Named& held) {
  const Replayer& replayer = suspect.replayer;
  const Graph& graph = replayer.graph;
  Run run(replayer.interpreter, graph, replayer.taps.inputs());
  Named found;
  for (const std::string& name : graph.computed()) {
    Value value = run.value_of(name);
    // What only the target can compute is taken from it.
    if (!value && replayer.taps.tensors().contains(name))
      value = replayer.input(suspect.layer, name, {});
    if (!value) continue;
    if (error && name == suspect.layer.tensor && value.shape() == error.shape())
      value.data = transform(value.data.type(), std::plus(), value.data, error);
    if (held.contains(name)) value = held.at(name);
    run.replace(name, value);
    const bool decides = std::ranges::binary_search(decisions, graph.producer(name).value_or(0));
    if (decides || graph.is_output(name)) found[name] = value;
  }
  return found;
}

double output_error(const Graph& graph, const Named& exact, const Named& other) {
  double worst = 0;
  for (const std::string& name : graph.outputs()) {
    if (exact.contains(name) && other.contains(name))
      worst = std::max(worst,
                       std::pow(relative_l2(compare(exact.at(name).data, other.at(name).data)), 2));
  }
  return worst;
}

/// A comparison or a rounding jumps by 1, and an arctangent by pi.
int64_t jumps_between(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape()) return 0;
  int64_t count = 0;
  each([&](double x, double y) { count += std::abs(x - y) >= 1 ? 1 : 0; }, a, b);
  return count;
}

std::optional<Cause> find_jump(const Suspect& suspect, const NodeIds& decisions, bool takes_angle) {
  // Chosen: the shares of the squared output error that may be left once the jumps are undone.
  constexpr double kMostLeftIfLikely = 0.5;
  constexpr double kMostLeftIfConfirmed = 0.1;
  const Graph& graph = suspect.replayer.graph;
  const Tensor error =
      transform(DType::float64, std::minus(), suspect.actual, suspect.judgement.expected.data);
  const Named exact = rerun(suspect, decisions, {}, {});
  const Named moved = rerun(suspect, decisions, error, {});
  Named held;
  std::string first;
  for (const size_t id : decisions) {
    const Node& node = graph.node(id);
    const std::string& name = node.outputs[0];
    if (!exact.contains(name) || !moved.contains(name)) continue;
    const int64_t count = jumps_between(exact.at(name).data, moved.at(name).data);
    if (count == 0) continue;
    held[name] = exact.at(name);
    if (first.empty()) first = text(count, " results of ", node.name, " (", node.op, ")");
  }
  if (held.empty()) return std::nullopt;
  const double before = output_error(graph, exact, moved);
  const double left = output_error(graph, exact, rerun(suspect, decisions, error, held));
  if (!(left < kMostLeftIfLikely * before)) return std::nullopt;
  return Cause{
      "branch_cut",
      text("its rounding noise tips ", first,
           takes_angle ? ", so an angle jumps at its branch cut" : ", so what follows jumps"),
      left < kMostLeftIfConfirmed * before,
      takes_angle ? "pass on the angle's sine and cosine, or set values near zero to zero before "
                    "their sign is taken"
                  : "move the threshold away from the values that the model gives, or make the "
                    "step smooth"};
}

}  // namespace

std::optional<Cause> explain_jump(const Suspect& suspect) {
  const Graph& graph = suspect.replayer.graph;
  const Value& expected = suspect.judgement.expected;
  const NodeIds decisions = decisions_below(graph, suspect.layer.tensor);
  if (decisions.empty() || !is_float(expected.type) || expected.shape() != suspect.actual.shape())
    return std::nullopt;
  const bool takes_angle =
      std::ranges::any_of(decisions, [&](size_t id) { return graph.node(id).op == "Atan"; });
  // In a narrow format, more bits do keep most values on their side of a threshold. But a real
  // number lies exactly on an angle's branch cut, in any format.
  if (!takes_angle && bits_of(suspect.replayer.arithmetic.formats.of(expected.type).type) < 32)
    return std::nullopt;
  try {
    return find_jump(suspect, decisions, takes_angle);
  } catch (const InputError&) {
    return std::nullopt;  // A tipped decision has changed a shape or an index.
  } catch (const Unsupported&) {
    return std::nullopt;
  }
}

}  // namespace layerdiff
