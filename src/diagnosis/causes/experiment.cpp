#include "diagnosis/causes/experiment.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "comparators/statistics.h"
#include "diagnosis/judge/variants/variants.h"
#include "tensor/blocks.h"

namespace layerdiff {
namespace {

/// Chosen: a hypothesis may leave this share of the squared error that there was without it.
constexpr double kMostLeft = 0.2;

size_t used_output(const Graph& graph, const Layer& layer, const Node& node) {
  const auto is_used = [&](const std::string& name) {
    if (name.empty()) return false;
    const auto in_layer = [&](size_t id) { return std::ranges::binary_search(layer.nodes, id); };
    return name == layer.tensor || std::ranges::any_of(graph.consumers(name), in_layer);
  };
  const auto used = std::ranges::find_if(node.outputs, is_used);
  return used == node.outputs.end() ? 0 : used - node.outputs.begin();
}

/// The nodes by the names that the user knows, without those that are parts of `own`.
Names names_besides(const Graph& graph, const std::set<size_t>& ids, const Node& own) {
  Names names;
  for (const size_t id : ids) {
    const std::string name = name_of_whole(graph.node(id).name);
    if (name != name_of_whole(own.name) && std::ranges::count(names, name) == 0)
      names.push_back(name);
  }
  return names;
}

std::string one_of(const Names& nodes) {
  constexpr size_t kMostNamed = 3;  // More would crowd the summary.
  if (nodes.size() <= kMostNamed) return list_of(nodes, " or ");
  return text("one of ", nodes.size(), " other nodes, from ", nodes.front(), " to ", nodes.back());
}

}  // namespace

bool is_blank(const Suspect& suspect) {
  const Tensor& actual = suspect.actual;
  const Value& expected = suspect.judgement.expected;
  if (actual.size() == 0) return false;
  const double first = actual.at(0);
  bool constant = actual.size() > 1 || first == 0;
  each([&](double x) { constant &= x == first || (std::isnan(x) && std::isnan(first)); }, actual);
  const double negligible = format_of(DType::float32).unit * largest_finite(expected.data);
  const bool has_mask = largest_finite(expected.data) >= kMaskSize;
  return constant || (all_finite(actual) && !has_mask && largest_finite(actual) < negligible);
}

Experiment::Experiment(const Suspect& suspect)
    : suspect(suspect), tracked_(suspect.replayer.arithmetic) {
  const Graph& graph = suspect.replayer.graph;
  tracked_.emulation.constant_limit = format_of(DType::float16).largest;  // As converters have it.
  Alteration watching;
  watching.observe = [&](size_t id, const Values& inputs, const Values& outputs) {
    observed[id] = {inputs, outputs, used_output(graph, suspect.layer, graph.node(id))};
  };
  original_ = misfit(suspect.replayer.replay(suspect.layer, tracked_, watching).data);
}

Value Experiment::outcome(const NodeIds& nodes, const Site::Guess& guess, bool track) const {
  Arithmetic how = tracked_;
  how.track = track;
  std::map<std::string, Value> changed;
  try {
    for (const auto& [id, seen] : observed) {
      const Node& node = suspect.replayer.graph.node(id);
      Values inputs = seen.inputs;
      bool affected = false;
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (!changed.contains(node.inputs[i])) continue;
        inputs[i] = changed[node.inputs[i]];
        if (!inputs[i]) return {};
        affected = true;
      }
      if (std::ranges::binary_search(nodes, id)) {
        changed[node.outputs[seen.used]] = guess(Call{node, inputs, how});
      } else if (affected) {
        const Values outputs = suspect.replayer.interpreter.run(node, inputs, how);
        for (size_t i = 0; i < outputs.size(); ++i) changed[node.outputs[i]] = outputs[i];
      }
      changed.erase("");
    }
  } catch (const Unsupported&) {
    return {};
  } catch (const InputError&) {
    return {};
  }
  return changed[suspect.layer.tensor];
}

void Experiment::test(const NodeIds& nodes, const Cause& cause, const Site::Guess& guess) {
  // Chosen: fixed-point hardware leaves single steps of its own, which no hypothesis removes.
  constexpr double kMostLeftOfCodes = 3 * kMostLeft;
  const double left = misfit(outcome(nodes, guess, false).data);
  const double most_left = suspect.judgement.expected.step ? kMostLeftOfCodes : kMostLeft;
  if (!(left < most_left * original_) || (best_ && left > 2 * best_left_)) return;
  if (!best_ || left < best_left_ / 2) {
    if (!reproduces(nodes, guess)) return;
    best_ = cause;
    best_->confirmed = could_have_been_refuted(nodes, left);
    best_left_ = left;
    best_nodes_ = nodes;
    other_sites_.clear();
    rival_.clear();
    return;
  }
  const bool same_node = std::ranges::includes(nodes, best_nodes_);
  if (cause.id == best_->id) {
    if (!same_node && reproduces(nodes, guess)) other_sites_.insert(nodes.begin(), nodes.end());
    return;
  }
  if (!best_->confirmed) return;
  // At one node, the earlier of two that fit alike is the more specific.
  const bool adds_a_name = nodes == best_nodes_ && cause.id == kIgnoredAttribute;
  if ((same_node && !adds_a_name) || !reproduces(nodes, guess)) return;
  if (adds_a_name) {
    best_->text += "; that is, " + cause.text;
  } else {
    rival_ = cause.text;
    best_->confirmed = false;
  }
}

std::optional<Cause> Experiment::conclusion() const {
  constexpr const char* kAlternative = "; or, with the same result, ";
  if (!best_) return std::nullopt;
  Cause cause = *best_;
  const Graph& graph = suspect.replayer.graph;
  const Names others = names_besides(graph, other_sites_, graph.node(best_nodes_.front()));
  if (!others.empty()) cause.text += text(kAlternative, "a like fault in ", one_of(others));
  if (!rival_.empty()) cause.text += kAlternative + rival_;
  return cause;
}

// Many faults give one blank tensor, or one mean of many elements. A few numbers can be near by
// chance.
bool Experiment::could_have_been_refuted(const NodeIds& nodes, double left) const {
  // All chosen.
  constexpr double kLeftOfFewIsOneIn = 50;
  constexpr int64_t kMostReduced = 8;
  constexpr int64_t kFew = 256;
  const Observed& seen = observed.at(nodes.back());
  const int64_t size = suspect.actual.size();
  return !is_blank(suspect) && left < kMostLeft * original_ &&
         kMostReduced * size >= seen.outputs[seen.used].data.size() &&
         (size >= kFew || left < original_ / kLeftOfFewIsOneIn);
}

double Experiment::misfit(const Tensor& outcome) const {
  constexpr double kWrongShape = 1e300;
  constexpr double kWrongNan = 1e200;
  if (!outcome) return kInfinity;
  const Statistics s = compare(outcome, suspect.actual);
  if (s.shapes_differ) return kWrongShape;
  return static_cast<double>(s.error_squares) + kWrongNan * static_cast<double>(s.broken);
}

bool Experiment::reproduces(const NodeIds& nodes, const Site::Guess& guess) {
  const auto holds = [&](const Requantisation& slack) {
    const Requantisation before = std::exchange(tracked_.tolerances.requantisation, slack);
    const Value expected = outcome(nodes, guess, true);
    tracked_.tolerances.requantisation = before;
    if (!expected) return false;
    const Excess excess = excess_of(with_slack(expected, suspect.slack), suspect.actual, tracked_);
    return excess.unjudged == 0 &&
           (excess.passes() || is_requantisation_noise(excess, suspect.actual.size()));
  };
  return holds({}) || (suspect.judgement.expected.step && holds(kMultiplier));
}

}  // namespace layerdiff
