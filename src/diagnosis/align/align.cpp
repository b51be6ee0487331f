#include "diagnosis/align/align.h"

#include <algorithm>
#include <utility>

#include "diagnosis/acquire/tap_choice.h"
#include "diagnosis/align/names.h"
#include "diagnosis/align/unnamed.h"

namespace layerdiff {
namespace {

struct NameMaps {
  NameMap recorded;  ///< From a recorded name to the executed graph's.
  NameMap models;    ///< From the executed graph's name to the user's.
};

NameMaps split_name_map(const Job& job) {
  NameMaps maps;
  for (const auto& [from, to] : job.options.map) {
    if (job.converted() && job.executed().contains(from)) {
      require(job.graph->contains(to), "the name map sends '", from, "' to '", to,
              "', which is not a tensor of the model");
      maps.models[from] = to;
    } else {
      maps.recorded[from] = to;
    }
  }
  return maps;
}

Names tensor_names(const Graph& graph) {
  Names names = graph.computed();
  for (const Graph::Input& input : graph.inputs()) names.push_back(input.name);
  for (const auto& [name, tensor] : graph.constants()) names.push_back(name);
  return names;
}

Names recorded_names(const Observation& observation) {
  NameSet names;
  for (const Batch& batch : observation.tapped) {
    for (const std::string& name : batch.recording->names()) names.insert(name);
  }
  return {names.begin(), names.end()};
}

/// The paired tensors at which the graph can be cut into layers.
NameMap usable_taps(const Graph& graph, const NameMap& recorded_by_name) {
  NameSet available;
  for (const auto& [name, recorded] : recorded_by_name) available.insert(name);
  NameMap usable;
  for (const std::string& name : outside_units(graph, available))
    usable[name] = recorded_by_name.at(name);
  return usable;
}

Taps with_layout_hints(Taps taps, const Observation& observation) {
  for (const std::string& name : taps.tensors()) {
    Taps::Tap& tap = taps[name];
    if (observation.maybe_channel_last.contains(tap.recorded_name))
      tap.hint = LayoutHint::maybe_channel_last;
    if (observation.in_own_layout.contains(tap.recorded_name)) tap.hint = LayoutHint::own;
  }
  return taps;
}

std::vector<InputFault> compare_recorded_inputs(const Graph& graph, const Sample& sample,
                                                const NameMap& recorded_by_name,
                                                const Precision& precision) {
  std::vector<InputFault> faults;
  if (sample.is_live()) return faults;
  for (const Graph::Input& input : graph.inputs()) {
    if (!recorded_by_name.contains(input.name)) continue;
    const Tensor recorded =
        sample.observation.tapped.front().recording->read(recorded_by_name.at(input.name));
    const Tensor& given = sample.inputs.at(input.name);
    const bool holds_codes = is_float(given.type()) && !is_float(recorded.type());
    if (precision.encodings_unknown || holds_codes) continue;
    if (const auto fault = compare_input(input.name, given, recorded, precision.formats))
      faults.push_back(*fault);
  }
  return faults;
}

}  // namespace

AlignedSample align(const Job& job, const Sample& sample, const Precision& known) {
  const Graph& executed = job.executed();
  const NameMaps maps = split_name_map(job);
  const Names ours = tensor_names(executed);
  Names theirs = recorded_names(sample.observation);
  const auto last = std::ranges::stable_partition(
      theirs, [](const std::string& name) { return !name.starts_with(kUnnamed); });
  const Names unnamed(last.begin(), last.end());
  theirs.erase(last.begin(), last.end());
  NameMatch match = match_names(ours, theirs, maps.recorded);
  const NameMap usable = usable_taps(executed, match.recorded_by_name);
  require(sample.is_live() || !usable.empty(), "none of the target's ", theirs.size(),
          " tensors is named like one that the model computes",
          theirs.empty()
              ? ""
              : text(" (it has '", theirs.front(), "'; the model has '", ours.front(), "')"),
          "; pair them with --map");

  Taps taps =
      with_layout_hints(with_unnamed_taps(job, sample, usable, unnamed), sample.observation);
  const Precision precision = settle_precision(job, known, taps, !sample.is_live());
  for (const auto& [name, reason] : precision.unreadable) {
    taps.drop(name);
    match.unaligned.insert_or_assign(name, reason);
  }
  const std::vector<InputFault> faults =
      compare_recorded_inputs(executed, sample, match.recorded_by_name, precision);
  for (const InputFault& fault : faults) taps.set_input(fault.input, fault.seen);
  NameSet known_inputs;
  for (const Graph::Input& input : executed.inputs()) {
    if (sample.is_live() || sample.observation.verbatim ||
        match.recorded_by_name.contains(input.name))
      known_inputs.insert(input.name);
  }
  return {.taps = std::move(taps),
          .precision = precision,
          .model_map = maps.models,
          .unaligned = match.unaligned,
          .input_faults = faults,
          .known_inputs = known_inputs};
}

AlignedSample with_renamed_taps(const Sample& sample, AlignedSample aligned, const NameMap& holds) {
  NameMap recorded_by_name;
  for (const std::string& name : aligned.taps.tensors()) {
    if (!holds.contains(name)) recorded_by_name[name] = aligned.taps[name].recorded_name;
  }
  for (const auto& [name, tensor] : holds) {
    const std::string& recorded = aligned.taps[name].recorded_name;
    if (!recorded_by_name.emplace(tensor, recorded).second)
      aligned.unaligned[recorded] = text("it holds the values of '", tensor, "'");
  }
  const auto& [name, tensor] = *holds.begin();
  aligned.notes.push_back(
      text("the dump's '", aligned.taps[name].recorded_name, "' holds the model's '", tensor, "'",
           holds.size() > 1 ? text(", and ", holds.size() - 1, " more are misnamed too") : "",
           "; the layers were judged by what the dump holds"));
  aligned.taps = with_layout_hints(
      Taps(aligned.taps.inputs(), sample.observation.tapped, recorded_by_name), sample.observation);
  return aligned;
}

}  // namespace layerdiff
