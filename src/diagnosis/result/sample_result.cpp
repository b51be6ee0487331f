#include "diagnosis/result/sample_result.h"

#include <algorithm>

#include "diagnosis/judge/quantisation_noise.h"
#include "graph/quantisers.h"

namespace layerdiff {
namespace {

/// A layer for each output that the target did not give.
std::vector<LayerResult> missing_outputs(const Job& job, const NameSet& tapped) {
  const Graph& graph = *job.graph;
  std::vector<LayerResult> layers;
  for (const std::string& name : job.outputs) {
    if (!graph.producer(name) || tapped.contains(name)) continue;
    const Place place = place_of(graph, layer_above(graph, name, tapped));
    layers.push_back({.place = place,
                      .status = Status::unchecked,
                      .note = "the target did not give this output",
                      .ignored = job.ignores(place)});
  }
  return layers;
}

std::optional<Place> first_non_finite(const std::vector<LayerResult>& layers) {
  for (const LayerResult& layer : layers) {
    if (!layer.total) continue;
    const Statistics& s = layer.total->statistics;
    if (s.broken > 0 && s.target_nan + s.target_inf > 0) return layer.place;
  }
  return std::nullopt;
}

NameMap layouts_of(const Taps& taps) {
  NameMap layouts;
  for (const std::string& name : taps.tensors()) {
    if (const auto& layout = taps[name].layout) layouts[name] = show(layout->order);
  }
  return layouts;
}

/// What the way in which the tensors were got means for the verdict.
Findings caveats_of(const Graph& executed, const Observation& observation) {
  Findings caveats;
  NameMap strays = observation.fallen_back;
  for (const Node& node : executed.nodes()) strays.erase(node.name);
  if (!strays.empty()) {
    const auto& [node, reason] = *strays.begin();
    caveats.doubts.push_back(
        text("the target's own node '", node, "': ", reason,
             strays.size() > 1 ? text(", as did ", strays.size() - 1, " more") : ""));
  }
  if (observation.tapped.size() > 1) {
    caveats.notes.push_back(
        text("the target did not run with everything tapped, so it was tapped in ",
             observation.tapped.size(), " batches"));
  }
  return caveats;
}

/// A confirmed cause names the node at fault, and so clears the others that only prepare weights.
Names suspect_nodes(const Graph& graph, const Finding& finding) {
  Names nodes = finding.place.nodes;
  if (!finding.cause.confirmed || nodes.size() == 1 || graph.is_static(finding.place.tensor))
    return nodes;
  for (const Node& node : graph.nodes()) {
    if (is_dequantiser(node) && graph.is_static(node.outputs[0]) &&
        finding.cause.text.find(node.name) == std::string::npos)
      std::erase(nodes, node.name);
  }
  return nodes;
}

Names notes_on_rough_layers(const std::vector<LayerResult>& layers) {
  if (std::ranges::count(layers, kUntappedQuantisers, &LayerResult::variant) == 0) return {};
  return {
      "layers with untapped quantisers differ from their replay, as rounding or a fault of "
      "about a step would make them; tap the quantisers to tell which"};
}

}  // namespace

Result result_of_outputs(const Job& job, const Sample& sample, const OutputChecks& outputs) {
  return {.comparators = job.options.comparators,
          .samples = sample.continues() ? 0 : 1,
          .target_runs = sample.is_live() ? sample.probe->runs : 0,
          .outputs = outputs.results,
          .steps = outputs.steps,
          .notes = outputs.notes,
          .doubts = outputs.doubts,
          .task = {.outputs = outputs.judge->reading().outputs,
                   .reading = outputs.judge->reading().text,
                   .tally = outputs.example.scored.tally},
          .examples = {outputs.example}};
}

Result result_of(const Job& job, const Sample& sample, const AlignedSample& aligned,
                 const LayerChecks& checks, const Findings& found) {
  Findings all = caveats_of(job.executed(), sample.observation);
  all.append({.notes = aligned.notes});
  all.append({.notes = checks.outputs.notes, .doubts = checks.outputs.doubts});
  all.append({.notes = notes_on_rough_layers(checks.layers)});
  all.append(found);
  if (!job.unread.empty())
    all.notes.emplace_back("the layers that only other outputs read are ignored");
  Result result = result_of_outputs(job, sample, checks.outputs);
  result.layers = all.applied_to(checks.layers);
  result.findings = all.findings;
  result.first_non_finite = first_non_finite(checks.layers);
  result.spread = all.spread;
  result.unaligned = aligned.unaligned;
  result.layouts = layouts_of(checks.target.kernels->taps);
  result.fallen_back = sample.observation.fallen_back;
  result.notes = all.notes;
  result.doubts = all.doubts;
  for (const LayerResult& layer : missing_outputs(job, checks.target.source().taps.tensors()))
    result.layers.push_back(layer);

  const int64_t number = sample.continues() ? -1 : 0;
  for (Finding& finding : result.findings) {
    finding.place.nodes = suspect_nodes(*job.graph, finding);
    finding.step = sample.step;
    finding.sample = number;
  }
  for (LayerResult& layer : result.layers) layer.worst_sample = number;
  for (OutputResult& output : result.outputs) output.worst_sample = number;
  result.examples[0].sample = number;
  return result;
}

}  // namespace layerdiff
