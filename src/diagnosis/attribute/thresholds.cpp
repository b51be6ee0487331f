#include "diagnosis/attribute/thresholds.h"

#include <algorithm>

namespace layerdiff {
namespace {

/// Empty if the layer meets every condition.
std::string shortfall(const Comparators& comparators, const Comparison& total,
                      const std::vector<Threshold>& thresholds, bool exact) {
  const Statistics& s = total.statistics;
  if (s.shapes_differ && !thresholds.empty()) return "the shapes differ";
  if (s.broken > 0 && !thresholds.empty())
    return text("NaN or Inf differ in ", s.broken, " of ", s.count, " elements");
  if (exact && s.different > 0) return text(s.different, " of ", s.count, " integers differ");
  for (const Threshold& threshold : thresholds) {
    if (threshold.met_by(total, comparators)) continue;
    std::ostringstream score;
    score.precision(7);
    score << comparators.score(threshold.metric(), total);
    return text(threshold.metric(), " is ", score.str(), ", which fails ", threshold.condition());
  }
  return "";
}

Finding accuse(const LayerResult& layer, const std::string& reason) {
  Finding finding{.place = layer.place,
                  .kind = FindingKind::threshold,
                  .summary = reason,
                  .cause = {.text = "a threshold on the total error does not tell a layer's own "
                                    "error from what it inherited"}};
  const Statistics::Worst& worst = layer.total->statistics.worst;
  if (worst.error > 0)
    finding.where =
        text("worst at ", show(worst.index), ", ", worst.target, " for ", worst.reference);
  return finding;
}

}  // namespace

Findings blame_thresholds(const std::vector<LayerResult>& layers, const Comparators& comparators,
                          const std::vector<Threshold>& thresholds,
                          const std::function<Names(size_t layer)>& inputs_of,
                          const NameSet& exact) {
  Findings found;
  NameSet failing;
  for (size_t position = 0; position < layers.size(); ++position) {
    const LayerResult& layer = layers[position];
    if (!layer.total || layer.ignored) continue;
    const std::string reason =
        shortfall(comparators, *layer.total, thresholds, exact.contains(layer.place.tensor));
    if (reason.empty()) continue;
    const bool inherited = std::ranges::any_of(
        inputs_of(position), [&](const auto& name) { return failing.contains(name); });
    failing.insert(layer.place.tensor);
    if (layer.status > Status::threshold) continue;
    LayerResult& marked = found.blamed_layers[position] = layer;
    marked.status = Status::threshold;
    marked.note = reason;
    if (!inherited) found.findings.push_back(accuse(layer, reason));
  }
  return found;
}

}  // namespace layerdiff
