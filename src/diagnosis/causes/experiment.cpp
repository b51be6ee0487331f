#include <algorithm>
#include <array>
#include <cmath>

#include "comparators/statistics.h"
#include "diagnosis/causes/site.h"
#include "diagnosis/judge/variants/variants.h"
#include "diagnosis/measure/texture.h"
#include "graph/quantisers.h"
#include "tensor/blocks.h"

namespace layerdiff {

class Experiment {
 public:
  struct Observed {
    Values inputs;
    Values outputs;
  };

  explicit Experiment(const Suspect& suspect)
      : suspect(suspect), tracked_(suspect.replayer.arithmetic) {
    tracked_.emulation.constant_limit =
        format_of(DType::float16).largest;  // As converters have it.
    Alteration watching;
    watching.observe = [&](size_t id, const Values& inputs, const Values& outputs) {
      observed[id] = {inputs, outputs};
    };
    original_ = misfit(suspect.replayer.replay(suspect.layer, tracked_, watching).data);
  }

  /// The layer's result if node `id` does as `guess` says. Absent if that cannot be computed.
  Value outcome(size_t id, const Site::Guess& guess, bool track) {
    const Graph& graph = suspect.replayer.graph;
    const Node& node = graph.node(id);
    Arithmetic how = tracked_;
    how.track = track;
    NameSet changed{node.outputs[0]};
    Alteration alteration;
    for (const auto& [other, seen] : observed) {
      const Node& candidate = graph.node(other);
      const bool affected = std::ranges::any_of(
          candidate.inputs, [&](const auto& name) { return changed.contains(name); });
      if (affected) changed.insert(candidate.outputs.begin(), candidate.outputs.end());
      changed.erase("");
      for (size_t i = 0; !affected && i < seen.outputs.size(); ++i)
        alteration.values[candidate.outputs[i]] = seen.outputs[i];
    }
    try {
      alteration.values[node.outputs[0]] = guess(Call{node, observed[id].inputs, how});
      return suspect.replayer.replay(suspect.layer, how, alteration);
    } catch (const Unsupported&) {
      return {};
    } catch (const InputError&) {
      return {};
    }
  }

  /// A hypothesis must remove most of the error, and leave no more than rounding.
  void test(size_t id, const Cause& cause, const Site::Guess& guess) {
    // All chosen. The shares are of the squared error that there was without the hypothesis.
    constexpr double kMostLeft = 0.2;
    constexpr double kMostLeftOfCodes = 3 * kMostLeft;
    constexpr double kLeftOfFewIsOneIn = 50;
    constexpr int64_t kMostReduced = 8;
    constexpr int64_t kFew = 256;
    const double left = misfit(outcome(id, guess, false).data);
    // At one node, the earlier of two that fit alike is the more specific.
    const bool better = !best || left < best_left_ / 2;
    const bool rival = !better && left <= 2 * best_left_ && best->confirmed && id != best_node_ &&
                       cause.id != best->id;
    // Fixed-point hardware leaves single steps of its own, which no hypothesis removes.
    const double most_left = suspect.judgement.expected.step ? kMostLeftOfCodes : kMostLeft;
    if (!(left < most_left * original_) || !(better || rival)) return;
    if (!reproduces(id, guess)) return;
    if (rival) {
      best->text += "; or, with the same result, " + cause.text;
      best->confirmed = false;
      return;
    }
    best = cause;
    best_left_ = left;
    best_node_ = id;
    // A mean of many elements is the same for many faults, and a few numbers can be near by chance.
    const int64_t size = suspect.actual.size();
    best->confirmed = left < kMostLeft * original_ &&
                      kMostReduced * size >= observed[id].outputs.front().data.size() &&
                      (size >= kFew || left < original_ / kLeftOfFewIsOneIn);
  }

  /// The squared error, in which a wrong NaN or shape outweighs any number.
  [[nodiscard]] double misfit(const Tensor& outcome) const {
    constexpr double kWrongShape = 1e300;
    constexpr double kWrongNan = 1e200;
    if (!outcome) return kInfinity;
    const Statistics s = compare(outcome, suspect.actual);
    if (s.shapes_differ) return kWrongShape;
    return static_cast<double>(s.error_squares) + kWrongNan * static_cast<double>(s.broken);
  }

  const Suspect& suspect;
  std::map<size_t, Observed> observed;
  std::optional<Cause> best;

 private:
  bool reproduces(size_t id, const Site::Guess& guess) {
    const auto holds = [&](const Requantisation& slack) {
      const Requantisation before = std::exchange(tracked_.tolerances.requantisation, slack);
      const Value expected = outcome(id, guess, true);
      tracked_.tolerances.requantisation = before;
      if (!expected) return false;
      const Excess excess =
          excess_of(with_slack(expected, suspect.slack), suspect.actual, tracked_);
      return excess.unjudged == 0 &&
             (excess.passes() || is_requantisation_noise(excess, suspect.actual.size()));
    };
    return holds({}) || (suspect.judgement.expected.step && holds(kMultiplier));
  }

  Arithmetic tracked_;
  double original_ = 0;
  double best_left_ = 0;
  size_t best_node_ = 0;
};

const Suspect& Site::suspect() const { return experiment_.suspect; }
const Node& Site::node() const { return suspect().replayer.graph.node(id_); }
const Values& Site::inputs() const { return experiment_.observed[id_].inputs; }
const Value& Site::result() const { return experiment_.observed[id_].outputs.front(); }
bool Site::is(std::initializer_list<std::string_view> ops) const {
  return std::ranges::find(ops, node().op) != ops.end();
}
bool Site::is_last() const { return node().outputs[0] == suspect().layer.tensor; }

const Values* Site::codes_of(size_t i) const {
  const Graph& graph = suspect().replayer.graph;
  const auto id = i < node().inputs.size() ? graph.producer(node().inputs[i]) : std::nullopt;
  return id && is_dequantiser(graph.node(*id)) && experiment_.observed.contains(*id)
             ? &experiment_.observed[*id].inputs
             : nullptr;
}

void Site::test(const std::string& id, const std::string& text, const Guess& guess) {
  const bool several = place_of(suspect().replayer.graph, suspect().layer).nodes.size() > 1;
  experiment_.test(id_, {id, several ? layerdiff::text(text, ", in ", node().name) : text, true},
                   guess);
}

void Site::fit(const std::string& id, const std::function<std::string(double)>& describe,
               double start, double step, const Family& family) {
  // All chosen.
  constexpr int kIterations = 8;
  constexpr int kCoarseIterations = 2;
  constexpr double kCoarseSteps = 4;  // To the distance that the parameter has come.
  constexpr double kFineSteps = 16;
  constexpr int64_t kFewestElements = 6;    // A free parameter can match fewer by chance.
  constexpr double kLeastExplained = 0.15;  // Of the squared error, by the first step.
  constexpr double kConverged = 1e-8;
  const Tensor& actual = suspect().actual;
  const auto at = [&](double p) {
    return experiment_.outcome(id_, [&](const Call& c) { return family(c, p); }, false).data;
  };
  if (actual.size() < kFewestElements) return;
  double parameter = start;
  for (int iteration = 0; iteration < kIterations; ++iteration) {
    const Tensor here = at(parameter);
    const Tensor there = at(parameter + step);
    if (!here || !there || here.shape() != actual.shape() || there.shape() != actual.shape())
      return;
    double along = 0;
    double slope = 0;
    double error = 0;
    each(
        [&](double y, double moved, double t) {
          if (!std::isfinite(y + moved + t)) return;
          along += (moved - y) * (t - y);
          slope += (moved - y) * (moved - y);
          error += (t - y) * (t - y);
        },
        here, there, actual);
    if (slope == 0) break;
    if (iteration == 0 && along * along < kLeastExplained * slope * error) return;
    parameter += step * along / slope;
    if (std::abs(step * along / slope) < kConverged * std::abs(parameter - start)) break;
    // Short enough to follow a curve, yet long enough to cross the steps of a quantiser.
    step = (parameter - start) / (iteration < kCoarseIterations ? kCoarseSteps : kFineSteps);
    if (id == "zero_point" && !is_float(result().type)) step = 1;
  }
  test(id, describe(parameter), [&](const Call& c) { return family(c, parameter); });
}

Value Site::run(const Call& c, const Values& operands, const Attributes& changes) const {
  Node changed = node();
  for (const auto& [key, value] : changes) changed.attributes[key] = value;
  // A function body and the outside evaluator know only the node as it was.
  if (!changes.empty() && find_operator(changed) == nullptr)
    throw Unsupported("no other attributes");
  return suspect().replayer.interpreter.run(changed, operands, c.arithmetic).front();
}

Value Site::run_with(const Call& c, size_t i, const Value& operand) const {
  Values operands = c.inputs;
  operands.at(i) = operand;
  return run(c, operands);
}

namespace {

using Family = void (*)(Site&);

constexpr std::array<Family, 6> kFamilies{suspect_operands,    suspect_geometry,
                                          suspect_arrangement, suspect_activations,
                                          suspect_integers,    suspect_narrow_arithmetic};

/// What the error looks like, when nothing reproduces it.
Cause conjecture(const Suspect& suspect) {
  const Replayer& replayer = suspect.replayer;
  const Value& expected = suspect.judgement.expected;
  if (suspect.judgement.excess.mismatch != Excess::Mismatch::none || !is_float(expected.type) ||
      expected.step) {
    return {kUnknownCause, "no known fault reproduces the target's values"};
  }
  // Chosen: an error far below what fp16 allows is not that of fp16.
  constexpr double kLeastNorm = 0.05;
  const Texture texture = texture_of(expected, suspect.actual);
  if (texture.gain < kOrderlyShare && texture.offsets < kOrderlyShare &&
      texture.spread > kSpreadOfNoise) {
    Arithmetic half = replayer.arithmetic;
    half.formats.storage = &format_of(DType::float16);
    for (const DType sums : {DType::float32, DType::float16}) {
      half.formats.accumulator = &format_of(sums);
      const Excess excess = excess_of(replayer.replay(suspect.layer, half), suspect.actual, half);
      if (!excess.passes() || excess.norm < kLeastNorm) continue;
      return sums == DType::float16
                 ? Cause{"accumulation", "the error is noise of the size of fp16 running sums"}
                 : Cause{"low_precision",
                         "the error is noise of the size of fp16 or TF32 rounding"};
    }
  }
  return {kUnknownCause, "no known fault reproduces the target's values"};
}

}  // namespace

Cause explain_fault(const Suspect& suspect) {
  // Each hypothesis recomputes the rest of the layer, so the work grows with the square of this.
  constexpr int64_t kMostNodes = 40;
  const Graph& graph = suspect.replayer.graph;
  NodeIds ids = suspect.layer.nodes;
  std::erase_if(ids, [&](size_t id) {
    return graph.node(id).op == "Constant" || graph.node(id).outputs[0].empty();
  });
  // Shapes are cheap to try.
  const auto costly = std::ranges::count_if(ids, [&](size_t id) {
    static const NameSet kCheap{"Shape", "Gather", "Unsqueeze", "Concat", "DequantizeLinear"};
    return !kCheap.contains(graph.node(id).op);
  });
  if (costly > kMostNodes)
    return {kUnknownCause, "the layer is too large to try hypotheses on; tap more of it"};
  try {
    Experiment experiment(suspect);
    const auto try_on_all = [&](Family family) {
      for (const size_t id : ids) {
        Site site(experiment, id);
        if (!site.inputs().empty() && site.result() && site.result().data.size() > 0) family(site);
      }
    };
    std::ranges::for_each(kFamilies, try_on_all);
    if (!experiment.best) try_on_all(suspect_fitted);
    return experiment.best ? *experiment.best : conjecture(suspect);
  } catch (const Unsupported& reason) {
    return {kUnknownCause, reason.what()};
  }
}

}  // namespace layerdiff
