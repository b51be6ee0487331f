// Looking inside If, Loop and Scan.

#include <algorithm>

#include "diagnosis/diagnosis.h"

namespace layerdiff {
namespace {

/// The same for one node in every iteration.
std::string without_iterations(std::string name) {
  for (size_t at = 0; (at = name.find("[iteration ", at)) != std::string::npos; ++at)
    name.erase(at + 1, name.find(']', at) - at - 1);
  return name;
}

}  // namespace

void Diagnosis::add_inner(const std::string& node, const Unrolled& unrolled) {
  const auto holds_node = [&](const Place& place) {
    return std::ranges::count(place.nodes, node) > 0;
  };
  const auto outer = std::ranges::find_if(result_.layers, holds_node, &LayerResult::place);
  if (outer == result_.layers.end()) return;
  const size_t order = outer->place.order;
  const bool ignored = outer->ignored;

  Options options = options_;
  options.target_graph = unrolled.target_graph;
  options.map.clear();
  Diagnosis inner(unrolled.graph, interpreter_, options);
  inner.arithmetic_ = arithmetic_;
  inner.budget_ = budget_;
  inner.settled_ = true;
  inner.result_.precision = result_.precision;
  inner.add(unrolled.inputs, {.tapped = {{0, unrolled.taps}}, .verbatim = true});

  Result found = inner.result_;
  const bool blamed = std::ranges::any_of(result_.findings, holds_node, &Finding::place);
  NameSet seen;
  // A loss of precision matters only if it reaches the model's outputs.
  std::erase_if(found.findings, [&](const Finding& f) {
    return ignored || (f.kind <= Status::precision && !blamed) ||
           !seen.insert(without_iterations(f.place.name)).second;
  });
  for (LayerResult& layer : found.layers) {
    layer.place.order = order;
    layer.worst_sample = -1;
    layer.ignored |= ignored;
    if (layer.status == Status::precision && !blamed) layer.status = Status::ok;
  }
  std::erase_if(found.layers, [](const LayerResult& layer) { return !layer.total; });
  for (Finding& finding : found.findings) {
    finding.place.order = order;
    finding.impact = finding.share = std::nullopt;
    finding.sample = -1;
    finding.kernel = std::nullopt;
    finding.step = step_;
  }
  const auto is_inner = [&](const Finding& f) {
    return f.place.order == order && !holds_node(f.place);
  };
  if (!found.findings.empty() || std::ranges::any_of(result_.findings, is_inner)) {
    const auto whole = std::ranges::find_if(result_.findings, holds_node, &Finding::place);
    if (whole != result_.findings.end() && found.findings.size() == 1)
      found.findings[0].impact = whole->impact;
    std::erase_if(result_.findings, [&](const Finding& f) { return holds_node(f.place); });
    for (LayerResult& layer : result_.layers) {
      if (!holds_node(layer.place) || layer.status < Status::inherited) continue;
      layer.status = Status::inherited;
      layer.note = "a layer inside it is at fault";
    }
  }
  result_.merge(
      {.comparators = result_.comparators, .layers = found.layers, .findings = found.findings});
}

}  // namespace layerdiff
