#include "diagnosis/attribute/fused_regions.h"

#include <algorithm>
#include <set>

#include "diagnosis/attribute/accusation.h"
#include "diagnosis/attribute/fusion_search.h"
#include "diagnosis/attribute/impact.h"
#include "diagnosis/attribute/untapped_run.h"

namespace layerdiff {
namespace {

/// Those that fail even when tapped. An overflow counts if the tapped outputs suffer too, since
/// kernels differ in what they make of it.
std::set<size_t> faulty_nodes(const Evidence& evidence) {
  const bool tapped_suffer =
      !evidence.checks.outputs.within_budget() && !only_untapped_fails(evidence);
  std::set<size_t> nodes;
  for (const KernelCheck& kernel : evidence.checks.kernels) {
    if (kernel.is_faulty() || (tapped_suffer && kernel.judgement.status == Status::overflow))
      nodes.insert(kernel.layer.nodes.begin(), kernel.layer.nodes.end());
  }
  return nodes;
}

Finding accuse_region(const Evidence& evidence, const Suspect& suspect) {
  Finding finding = accusation(evidence.job, suspect);
  const bool is_defect = suspect.judgement.status == Status::defect && !finding.in_export;
  if (!is_defect) {
    finding.kind = FindingKind::precision;
    finding.summary = "the fused kernel leaves the range of its format";
    finding.cause = explain_loss(suspect, std::nullopt);
  }
  if (is_news(evidence, suspect, finding.kind)) {
    finding.where = error_location(suspect);
    if (is_defect) finding.cause = cause_of(finding, suspect);
  }
  finding.fused = true;
  double impact = 0;
  double total = 0;
  const OutputJudge& judge = evidence.judge();
  for (const auto& [name, output] : evidence.checks.outputs.values) {
    impact = std::max(impact, judge.error_of(name, {output.tapped}, output.shipped));
    total = std::max(total, judge.error_of(name, {output.exact.data}, output.shipped));
  }
  finding.impact = impact;
  if (total > 0) finding.share = share_of(impact, total);
  finding.harmful = only_untapped_fails(evidence) ||
                    (!evidence.checks.outputs.within_budget() && finding.share >= kBlamedShare);
  return finding;
}

/// A region of the target's graph in the terms of the user's.
struct Region {
  size_t position;  ///< Of the layer that holds the region's end.
  Place place;      ///< That layer, with those before it that end inside the region.
};

std::optional<Region> locate(const Evidence& evidence, const Layer& region) {
  const LayerChecks& checks = evidence.checks;
  const Graph& graph = *evidence.job.graph;
  NameSet cuts = checks.target.source().taps.tensors();
  for (size_t position = 0; position < checks.cuts.size(); ++position) {
    const Layer& layer = checks.cuts[position];
    const NodeIds ids =
        checks.target.conversion ? checks.target.conversion->stretch(layer).nodes : layer.nodes;
    const bool holds_end = std::ranges::binary_search(ids, region.nodes.back());
    if (holds_end || std::ranges::binary_search(region.nodes, ids.back())) cuts.erase(layer.tensor);
    if (holds_end) return Region{position, place_of(graph, layer_above(graph, layer.tensor, cuts))};
  }
  return std::nullopt;
}

Findings blame_region(const Evidence& evidence, const FusedFault& fault, const Names& passes) {
  const std::optional<Region> region = locate(evidence, fault.layer);
  if (!region) return {.doubts = {doubt_about_stray(fault.layer.tensor)}};
  if (evidence.job.ignores(region->place)) return {};

  const Tensor actual = fault.replayer->actual(fault.layer);
  Finding finding =
      accuse_region(evidence, {*fault.replayer, fault.layer, fault.judgement, actual});
  finding.place = region->place;
  finding.passes = passes;

  LayerResult last = evidence.checks.layers[region->position];
  last.status = status_of(finding.kind);
  last.note = "wrong only while it is fused with the nodes before it";
  last.excess = fault.judgement.excess;
  last.kernel = evidence.job.options.comparators.compare(fault.judgement.expected.data, actual);
  if (!evidence.job.converted()) last.own = last.kernel;

  Findings found{.findings = {finding}, .blamed_layers = {{region->position, last}}};
  if (fault.other_regions > 0) {
    found.notes.push_back(
        text(fault.other_regions,
             " later regions fail too while untapped; check again once the first is mended"));
  }
  return found;
}

Findings search_regions(const Evidence& evidence) {
  const bool harms_outputs = only_untapped_fails(evidence);
  if (std::ranges::any_of(evidence.earlier_findings, &Finding::fused)) return {};
  // A slight deviation is suspected only when nothing worse explains the outputs.
  const std::vector<Counted> rounds = harms_outputs
                                          ? std::vector{Counted::overflows, Counted::remarks}
                                          : std::vector{Counted::defects};
  for (const Counted counted : rounds) {
    FusionSearch search(*evidence.sample.probe, evidence.job, evidence.aligned.precision.formats,
                        faulty_nodes(evidence), counted);
    const std::optional<FusedFault> fault = search.find();
    if (!fault) continue;
    try {
      return blame_region(evidence, *fault, search.curing_passes());
    } catch (const OutOfTime&) {
      Findings found = blame_region(evidence, *fault, {});
      found.notes.push_back(cut_short("the optimiser's passes were tried"));
      return found;
    }
  }
  if (!harms_outputs) return {};
  return {.notes = {"the outputs miss the budget only without taps, and no sparse set of taps "
                    "showed where"}};
}

}  // namespace

Findings blame_fused_regions(const Evidence& evidence) {
  if (!evidence.sample.is_live()) {
    if (!only_untapped_fails(evidence)) return {};
    return {.notes = {"the outputs miss the budget only without taps, so a fused region is at "
                      "fault; record again with few taps"}};
  }
  const UntappedRun untapped = compare_untapped_run(evidence);
  Findings found{.notes = untapped.notes, .doubts = untapped.doubts};
  if (untapped.differs) found.append(search_regions(evidence));
  return found;
}

}  // namespace layerdiff
