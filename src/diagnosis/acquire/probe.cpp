#include "diagnosis/acquire/probe.h"

#include <algorithm>

#include "diagnosis/acquire/tap_choice.h"

namespace layerdiff {

std::shared_ptr<Recording> Probe::run(NameSet taps, const Names& disabled) {
  taps.insert(graph.outputs().begin(), graph.outputs().end());
  Names ordered = graph.computed();
  std::erase_if(ordered, [&](const std::string& name) { return !taps.contains(name); });
  ++runs;
  return backend.record(graph, {inputs, ordered, disabled});
}

NameSet Probe::tappable() {
  const NameSet allowed = layerdiff::tappable(graph);
  const Names chosen = backend.choose_taps({allowed.begin(), allowed.end()});
  return {chosen.begin(), chosen.end()};
}

// Taps change rounding, so a batch takes the inputs of its layers again, and not from another run.
std::vector<Batch> Probe::run_tapped() {
  constexpr int kMostFailures = 32;  // Chosen: enough to halve down to a few bad taps.
  NameSet wanted = tappable();
  std::vector<Layer> layers = cut_into_layers(graph, wanted);
  std::vector<Batch> batches;
  size_t size = layers.size();
  int failures = 0;
  for (size_t begin = 0; begin < layers.size();) {
    size_t end = std::min(begin + size, layers.size());
    while (end < layers.size() && layers[end].nodes.back() == layers[end - 1].nodes.back()) ++end;
    NameSet taps;
    for (size_t i = begin; i < end; ++i) {
      taps.insert(layers[i].tensor);
      taps.insert(layers[i].inputs.begin(), layers[i].inputs.end());
    }
    try {
      batches.push_back({layers[begin].nodes.back(), run(taps)});
      begin = end;
    } catch (const TargetError&) {
      if (++failures > kMostFailures) throw;
      if (size > 1) {
        size = (std::min(size, end - begin) + 1) / 2;
        continue;
      }
      // This tensor cannot be tapped at all, so its node joins the layer below.
      if (graph.is_output(layers[begin].tensor)) throw;
      wanted.erase(layers[begin].tensor);
      layers = cut_into_layers(graph, wanted);
      size = layers.size();
    }
  }
  return batches;
}

Observation observe(Probe& probe) { return observe(probe, probe.run({})); }

Observation observe(Probe& probe, std::shared_ptr<Recording> untapped) {
  Observation observation{{}, std::move(untapped)};
  observation.tapped = probe.run_tapped();
  if (observation.tapped.empty()) observation.tapped = {{0, observation.untapped}};
  observation.fallen_back = probe.backend.fallen_back();
  return observation;
}

}  // namespace layerdiff
