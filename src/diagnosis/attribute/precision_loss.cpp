#include "diagnosis/attribute/precision_loss.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "comparators/metrics.h"
#include "diagnosis/attribute/accusation.h"
#include "diagnosis/attribute/impact.h"
#include "diagnosis/attribute/loss_finding.h"
#include "graph/quantisers.h"

namespace layerdiff {
namespace {

/// The reference's values of the outputs that miss the budget, both as shipped and as tapped. What
/// only the untapped run has is a fused region's doing.
Outputs failing_outputs(const Evidence& evidence) {
  const OutputChecks& outputs = evidence.checks.outputs;
  if (outputs.within_budget()) return {};
  const NameSet when_tapped = outputs.missed_when_tapped();
  Outputs failing;
  for (const OutputResult& output : outputs.results) {
    if (!output.within_budget && when_tapped.contains(output.name))
      failing[output.name] = outputs.values.at(output.name).exact;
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
  // Nor can a change of length be shared out: the smallest error may be the one that tips it.
  const auto has_other_shape = [](const OutputResult& output) {
    return output.reference_shape != output.target_shape && !output.within_budget;
  };
  const bool drowned = std::ranges::any_of(evidence.checks.outputs.results, has_other_shape) ||
                       (total < kReferenceNoise && evidence.aligned.precision.name != "fp64") ||
                       rounds_activations(graph);
  const std::vector<LayerResult>& layers = evidence.checks.layers;
  std::vector<size_t> candidates;
  for (size_t i = 0; i < layers.size(); ++i) {
    if (!layers[i].own || layers[i].own->statistics.different == 0) continue;
    if (layers[i].status >= Status::inherited) continue;
    if (!drowned || layers[i].status != Status::ok) candidates.push_back(i);
  }
  return candidates;
}

/// Below a fault that does harm, the target worked on wrong values. What a layer lost there says
/// little about it, unless its inputs are still close to the reference's.
std::vector<size_t> undisturbed(const Evidence& evidence, const Impacts& impacts,
                                std::vector<size_t> candidates) {
  constexpr double kStillClose = 0.1;  // Chosen, as a relative error.
  const LayerChecks& checks = evidence.checks;
  std::vector<size_t> faulty;
  NameSet wrong;
  std::set<size_t> suspect_nodes;
  for (size_t i = 0; i < checks.layers.size(); ++i) {
    if (checks.layers[i].status < Status::inherited) continue;
    faulty.push_back(i);
    wrong.insert(checks.cuts[i].tensor);
    suspect_nodes.insert(checks.cuts[i].nodes.begin(), checks.cuts[i].nodes.end());
  }
  // A layer that shares an untapped node with a faulty one has that fault in its own error.
  std::erase_if(candidates, [&](size_t i) {
    const Graph& graph = *evidence.job.graph;
    NodeIds ids = checks.cuts[i].nodes;
    for (const std::string& name : checks.cuts[i].borrowed)
      ids.push_back(graph.producer(name).value());
    return std::ranges::any_of(ids, [&](size_t id) {
      return suspect_nodes.contains(id) && graph.node(id).op != "Constant";
    });
  });
  if (!impacts.harm_of(faulty).breaks_budget) return candidates;
  const NameSet below = downstream_of(*evidence.job.graph, wrong);
  NameSet disturbed;
  for (const LayerResult& layer : checks.layers) {
    const bool close = layer.total && relative_l2(layer.total->statistics) < kStillClose;
    if (below.contains(layer.place.tensor) && !close) disturbed.insert(layer.place.tensor);
  }
  std::erase_if(candidates, [&](size_t i) {
    return std::ranges::any_of(checks.cuts[i].inputs,
                               [&](const std::string& name) { return disturbed.contains(name); });
  });
  return candidates;
}

/// The first layer before `end` whose overflow alone breaks the budget. A later overflow can dwarf
/// it, but it is still where the harm begins.
std::optional<Impacts::Share> first_harmful_overflow(const Evidence& evidence,
                                                     const Impacts& impacts,
                                                     const std::vector<size_t>& candidates,
                                                     size_t end) {
  int tried = 0;
  for (const size_t position : candidates) {
    if (position >= end) break;
    if (evidence.checks.layers[position].status != Status::overflow) continue;
    if (++tried > kMostExplained) break;
    const Impacts::Harm harm = impacts.harm_of(std::array{position});
    if (harm.breaks_budget) return Impacts::Share{position, harm.impact};
  }
  return std::nullopt;
}

/// No layer holds much of the error. If that is a NaN or an Inf, it still starts somewhere.
Findings blame_no_single_layer(const std::vector<LayerResult>& layers, double total) {
  const auto born = std::ranges::find_if(layers, [](const LayerResult& layer) {
    return layer.total && layer.total->statistics.broken > 0;
  });
  if (total != kInfinity || born == layers.end()) {
    // The error may just as well sit in a layer that could not be checked.
    return {.spread = std::ranges::count(layers, Status::unchecked, &LayerResult::status) == 0};
  }
  Findings found;
  found.blame(
      born - layers.begin(), *born,
      {.kind = FindingKind::precision,
       .summary = "the first NaN or Inf appears here, rightly for its inputs",
       .cause = {.text =
                     "the rounding of several earlier layers takes its input out of its domain"},
       .harmful = true});
  return found;
}

Finding accuse_in_time(const LayerChecks& checks, const Impacts::Share& heavy, double total) {
  try {
    return accuse_loss(checks, heavy, total);
  } catch (const OutOfTime&) {
    return {.kind = FindingKind::precision,
            .summary = "its own error harms the outputs",
            .cause = {.text = kNoTimeForCause},
            .impact = heavy.impact,
            .share = share_of(heavy.impact, total),
            .harmful = true};
  }
}

Findings find_sources(const Evidence& evidence, Outputs failing, double total) {
  const LayerChecks& checks = evidence.checks;
  if (evidence.sample.reference != nullptr) {
    // Own errors are measured against the interpreter, so their shares must be too. With less than
    // the blamed share left, no layer could hold enough to be blamed.
    failing = by_interpreter(evidence, failing);
    if (evidence.judge().worst_error(failing, checks.outputs.tapped()) < kBlamedShare * total) {
      if (evidence.sample.step)
        return {.notes = {"most of the error has built up in the cache, over earlier steps"},
                .spread = true};
      return {.notes = {"the target is closer to the interpreter than to the chosen reference: "
                        "check the reference as a target"}};
    }
  }

  evidence.job.options.progress("measuring impact", 0, 1);
  std::vector<size_t> candidates = candidates_for(evidence, total);
  const Impacts impacts(checks.target.source(), checks.cuts, evidence.judge(), failing);
  double left = total;  // Once the faults are put right.
  if (evidence.has_fault()) {
    candidates = undisturbed(evidence, impacts, candidates);
    const Impacts::Harm rest = impacts.harm_of(candidates);
    if (!rest.breaks_budget) return {};
    left = rest.impact;
  }
  std::vector<Impacts::Share> shares = impacts.heavy(evidence.job, candidates, left);
  const size_t first_heavy = shares.empty() ? checks.layers.size() : shares.front().layer;
  if (const auto overflow = first_harmful_overflow(evidence, impacts, candidates, first_heavy))
    shares.insert(shares.begin(), *overflow);
  if (shares.empty() && evidence.has_fault()) {
    return {.notes = {"with the faults put right, the outputs would still miss the budget, and no "
                      "single layer holds much of that loss of precision"}};
  }
  if (shares.empty()) return blame_no_single_layer(checks.layers, total);
  Findings found;
  for (const Impacts::Share& heavy : shares) {
    // Its own error may have arisen in the nodes that it borrows from.
    LayerResult layer = checks.layers[heavy.layer];
    layer.place =
        place_of(*evidence.job.graph, checks.target.source().whole(checks.cuts[heavy.layer]));
    if (!layer.ignored) evidence.job.options.announce(layer.place, name_of(FindingKind::precision));
    evidence.job.options.progress("finding causes", found.findings.size(), shares.size());
    found.blame(heavy.layer, layer, accuse_in_time(checks, heavy, total));
  }
  return found;
}

}  // namespace

Findings blame_precision_loss(const Evidence& evidence) {
  const Outputs failing = failing_outputs(evidence);
  const double total = evidence.judge().worst_error(failing, evidence.checks.outputs.tapped());
  if (total <= evidence.worst_searched) return {};
  Findings found = find_sources(evidence, failing, total);
  found.searched_error = total;
  return found;
}

}  // namespace layerdiff
