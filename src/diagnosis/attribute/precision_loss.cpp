#include "diagnosis/attribute/precision_loss.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "diagnosis/attribute/impact.h"
#include "diagnosis/attribute/location.h"
#include "graph/quantisers.h"

namespace layerdiff {
namespace {

using Outputs = std::map<std::string, Value>;

/// The reference's values of the outputs that miss the budget.
Outputs failing_outputs(const OutputChecks& outputs) {
  Outputs failing;
  for (const OutputResult& output : outputs.results) {
    if (!output.within_budget) failing[output.name] = outputs.values.at(output.name).exact;
  }
  return failing;
}

/// The same outputs by the interpreter, where the user chose another reference.
Outputs by_interpreter(const Evidence& evidence, Outputs outputs) {
  Run run(evidence.job.interpreter, *evidence.job.graph, evidence.sample.inputs);
  for (auto& [name, exact] : outputs) {
    if (const Value own = run.value_of(name)) exact = own;
  }
  return outputs;
}

/// The positions of the layers whose own error could be to blame.
std::vector<size_t> candidates_for(const Evidence& evidence, double total) {
  // Any small error makes the reference round its later results differently. Where that alone is as
  // large as the error in question, every layer would seem to hold it.
  constexpr double kReferenceNoise = 1e-11;  // 110 dB, or about fifty roundings of fp32.
  const Graph& graph = *evidence.job.graph;
  const bool drowned = (total < kReferenceNoise && evidence.aligned.precision.name != "fp64") ||
                       std::ranges::any_of(graph.nodes(), [&](const Node& node) {
                         return rounds_activations(graph, node);
                       });
  const std::vector<LayerResult>& layers = evidence.checks.layers;
  std::vector<size_t> candidates;
  for (size_t i = 0; i < layers.size(); ++i) {
    if (!layers[i].own || layers[i].own->statistics.different == 0) continue;
    if (!drowned || layers[i].status != Status::ok) candidates.push_back(i);
  }
  return candidates;
}

/// The first layer before `end` whose overflow alone breaks the budget. A later overflow can dwarf
/// it, but it is still where the harm begins.
std::optional<Impacts::Share> first_harmful_overflow(const Evidence& evidence,
                                                     const Impacts& impacts,
                                                     const std::vector<size_t>& candidates,
                                                     size_t end) {
  const Budget budget = evidence.budget();
  int tried = 0;
  for (const size_t position : candidates) {
    if (position >= end) break;
    if (evidence.checks.layers[position].status != Status::overflow) continue;
    if (++tried > kMostExplained) break;
    bool misses = false;
    const double impact = impacts.of(
        std::array{position},
        [&](const Tensor& ours, const Tensor& theirs) { misses |= !budget.met_by(ours, theirs); });
    if (misses) return Impacts::Share{position, impact};
  }
  return std::nullopt;
}

std::string summarise(const LayerResult& layer, double share) {
  constexpr double kRoundsToNoPercent = 0.005;
  const std::string subject = layer.status == Status::unchecked
                                  ? "this layer"
                                  : "its kernel is right for the format, but it";
  if (share < kRoundsToNoPercent) return subject + " alone breaks the budget";
  return text(subject, " holds ", std::lround(100 * share), "% of the squared output error");
}

Finding accuse_loss(const LayerChecks& checks, const Impacts::Share& heavy, double total) {
  const Replayer& source = checks.target.source();
  const LayerResult& layer = checks.layers[heavy.layer];
  const Layer& cut = checks.cuts[heavy.layer];
  const Tensor actual = source.actual(cut);
  Judgement judgement = judge_layer(source, cut, source.replay(cut, source.arithmetic), actual);
  if (layer.status == Status::overflow || layer.status == Status::underflow) {
    judgement.status = layer.status;
    judgement.note = layer.note;
  }
  const double share = share_of(heavy.impact, total);
  return {.kind = FindingKind::precision,
          .summary = summarise(layer, share),
          .cause = explain_loss({source, cut, judgement, actual}, layer.loss),
          .where = locate_error(judgement.expected, actual, source.arithmetic),
          .impact = heavy.impact,
          .share = share};
}

/// No layer holds much of the error. If that is a NaN or an Inf, it still starts somewhere.
Findings blame_no_single_layer(const std::vector<LayerResult>& layers, double total) {
  const auto born = std::ranges::find_if(layers, [](const LayerResult& layer) {
    return layer.total && layer.total->statistics.broken > 0;
  });
  if (total != kInfinity || born == layers.end()) return {.spread = true};
  Findings found;
  found.blame(
      born - layers.begin(), *born,
      {.kind = FindingKind::precision,
       .summary = "the first NaN or Inf appears here, rightly for its inputs",
       .cause = {.text =
                     "the rounding of several earlier layers takes its input out of its domain"}});
  return found;
}

Findings find_sources(const Evidence& evidence, Outputs failing, double total) {
  const LayerChecks& checks = evidence.checks;
  if (evidence.sample.reference != nullptr) {
    // Own errors are measured against the interpreter, so their shares must be too. With less than
    // the blamed share left, no layer could hold enough to be blamed.
    failing = by_interpreter(evidence, failing);
    if (worst_error(failing, checks.outputs) < kBlamedShare * total) {
      if (evidence.sample.step)
        return {.notes = {"most of the error has built up in the cache, over earlier steps"},
                .spread = true};
      return {.notes = {"the target is closer to the interpreter than to the chosen reference: "
                        "check the reference as a target"}};
    }
  }

  evidence.job.options.progress("measuring impact", 0, 1);
  const std::vector<size_t> candidates = candidates_for(evidence, total);
  const Impacts impacts(checks.target.source(), checks.cuts, failing);
  std::vector<Impacts::Share> shares = impacts.heavy(candidates, total);
  const size_t first_heavy = shares.empty() ? checks.layers.size() : shares.front().layer;
  if (const auto overflow = first_harmful_overflow(evidence, impacts, candidates, first_heavy))
    shares.insert(shares.begin(), *overflow);
  if (shares.empty()) return blame_no_single_layer(checks.layers, total);
  Findings found;
  for (const Impacts::Share& heavy : shares)
    found.blame(heavy.layer, checks.layers[heavy.layer], accuse_loss(checks, heavy, total));
  return found;
}

}  // namespace

Findings blame_precision_loss(const Evidence& evidence) {
  const Outputs failing = failing_outputs(evidence.checks.outputs);
  const double total = worst_error(failing, evidence.checks.outputs);
  if (total <= evidence.worst_searched) return {};
  Findings found = find_sources(evidence, failing, total);
  found.searched_error = total;
  return found;
}

}  // namespace layerdiff
