#include "diagnosis/result/nesting.h"

#include <algorithm>
#include <string_view>

namespace layerdiff {
namespace {

/// Counted from the next sample, as Result::merge does.
constexpr int64_t kLastSample = -1;

/// The same for one node in every iteration. Unrolled nodes are named like "loop[iteration 2]/add".
std::string without_iterations(std::string name) {
  constexpr std::string_view kIteration = "[iteration ";
  for (size_t at = name.find(kIteration); at != std::string::npos;
       at = name.find(kIteration, at + 1))
    name.erase(at + 1, name.find(']', at) - at - 1);
  return name;
}

bool holds(const Place& place, const std::string& node) {
  return std::ranges::count(place.nodes, node) > 0;
}

/// A loss of precision matters only if it reaches the model's outputs, so that the node as a whole
/// was `blamed`. Of a node that fails in several iterations, the first stands for all.
std::vector<Finding> inner_findings(std::vector<Finding> findings, const LayerResult& whole,
                                    bool blamed, std::optional<int64_t> step) {
  if (whole.ignored) return {};
  NameSet seen;
  std::erase_if(findings, [&](const Finding& f) {
    return (f.kind <= FindingKind::precision && !blamed) ||
           !seen.insert(without_iterations(f.place.name)).second;
  });
  for (Finding& finding : findings) {
    finding.place.order = whole.place.order;
    finding.impact = std::nullopt;
    finding.share = std::nullopt;
    finding.sample = kLastSample;
    finding.kernel = std::nullopt;
    finding.step = step;
  }
  return findings;
}

std::vector<LayerResult> inner_layers(std::vector<LayerResult> layers, const LayerResult& whole,
                                      bool blamed) {
  std::erase_if(layers, [](const LayerResult& layer) { return !layer.total; });
  for (LayerResult& layer : layers) {
    layer.place.order = whole.place.order;
    layer.worst_sample = kLastSample;
    layer.ignored |= whole.ignored;
    if (layer.status == Status::precision && !blamed) layer.status = Status::ok;
  }
  return layers;
}

}  // namespace

const LayerResult* layer_holding(const Result& result, const std::string& node) {
  const auto found = std::ranges::find_if(
      result.layers, [&](const LayerResult& layer) { return holds(layer.place, node); });
  return found == result.layers.end() ? nullptr : &*found;
}

void add_inner_result(Result& outer, const std::string& node, Result inner,
                      std::optional<int64_t> step) {
  const LayerResult& whole = *layer_holding(outer, node);
  const auto blames_whole = [&](const Finding& f) { return holds(f.place, node); };
  const auto blames_inside = [&](const Finding& f) {
    return f.place.order == whole.place.order && !blames_whole(f);
  };
  const auto of_whole = std::ranges::find_if(outer.findings, blames_whole);
  const bool blamed = of_whole != outer.findings.end();
  Result added{.comparators = outer.comparators,
               .layers = inner_layers(std::move(inner.layers), whole, blamed),
               .findings = inner_findings(std::move(inner.findings), whole, blamed, step)};

  if (!added.findings.empty() || std::ranges::any_of(outer.findings, blames_inside)) {
    if (blamed && added.findings.size() == 1) {
      added.findings[0].impact = of_whole->impact;
      added.findings[0].share = of_whole->share;
    }
    for (Finding& finding : added.findings) finding.harmful = blamed && of_whole->harmful;
    std::erase_if(outer.findings, blames_whole);
    for (LayerResult& layer : outer.layers) {
      if (!holds(layer.place, node) || layer.status < Status::inherited) continue;
      layer.status = Status::inherited;
      layer.note = "a layer inside it is at fault";
    }
  }
  outer.merge(added);
}

}  // namespace layerdiff
