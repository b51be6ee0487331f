// Verdicts by plain thresholds, which need no model.

#include <algorithm>

#include "diagnosis/diagnosis.h"
#include "diagnosis/layouts.h"

namespace layerdiff {
namespace {

/// Empty if the layer meets every condition.
std::string shortfall(const Result& result, const Comparison& total,
                      const std::vector<Threshold>& thresholds, bool exact) {
  const Statistics& s = total.statistics;
  if (s.shapes_differ && !thresholds.empty()) return "the shapes differ";
  if (s.broken > 0 && !thresholds.empty())
    return text("NaN or Inf differ in ", s.broken, " of ", s.count, " elements");
  if (exact && s.different > 0) return text(s.different, " of ", s.count, " integers differ");
  for (const Threshold& threshold : thresholds) {
    if (threshold.met_by(total, result.comparators)) continue;
    std::ostringstream score;
    score.precision(7);
    score << result.comparators.score(threshold.metric(), total);
    return text(threshold.metric(), " is ", score.str(), ", which fails ", threshold.condition());
  }
  return "";
}

}  // namespace

bool is_ignored(const Place& place, const Names& patterns) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    const auto matches = [&](const std::string& name) { return glob_matches(pattern, name); };
    return matches(place.name) || matches(place.tensor) ||
           std::ranges::any_of(place.nodes, matches);
  });
}

void apply_thresholds(Result& result, const std::vector<Threshold>& thresholds,
                      const std::function<Names(size_t layer)>& inputs_of, const NameSet& exact) {
  NameSet failing;
  for (size_t i = 0; i < result.layers.size(); ++i) {
    LayerResult& layer = result.layers[i];
    if (!layer.total || layer.ignored) continue;
    const std::string reason =
        shortfall(result, *layer.total, thresholds, exact.contains(layer.place.tensor));
    if (reason.empty()) continue;
    const bool inherited =
        std::ranges::any_of(inputs_of(i), [&](const auto& name) { return failing.contains(name); });
    failing.insert(layer.place.tensor);
    if (layer.status > Status::threshold) continue;
    layer.status = Status::threshold;
    layer.note = reason;
    if (inherited) continue;
    const Statistics::Worst& worst = layer.total->statistics.worst;
    result.findings.push_back({.place = layer.place,
                               .kind = Status::threshold,
                               .summary = reason,
                               .cause = Cause{"unknown",
                                              "a threshold on the total error does not tell a "
                                              "layer's own error from what it inherited"},
                               .where = worst.error > 0
                                            ? text("worst at ", show(worst.index), ", ",
                                                   worst.target, " for ", worst.reference)
                                            : ""});
  }
}

Result compare_recordings(const Recording& a, const Recording& b, const Graph* graph,
                          const Options& options) {
  Result result{.comparators = options.comparators, .thresholds = options.thresholds, .samples = 1};
  // Cosine is blind to scale, so the default adds the SQNR that goes with it.
  if (result.thresholds.empty()) result.thresholds = {"cosine>=0.99", "sqnr_db>=15"};
  std::vector<Threshold> thresholds;
  for (const std::string& condition : result.thresholds)
    thresholds.emplace_back(condition, result.comparators);

  Names names = a.names();
  const auto order = [&](const std::string& name) {
    return graph != nullptr && graph->producer(name) ? graph->producer(name).value_or(0) + 1 : 0;
  };
  std::ranges::stable_sort(names, {}, order);
  const NameMatch match = match_names(names, b.names(), options.map);
  require(!match.recorded_by_name.empty(),
          "the two runs have no tensor name in common; pair them with --map");
  result.unaligned = match.unaligned;
  NameSet common;
  for (const auto& [name, other] : match.recorded_by_name) common.insert(name);

  NameSet integers;
  std::vector<Names> inputs;
  for (const std::string& name : names) {
    if (!common.contains(name)) {
      result.unaligned[name] = "only the first run has it";
      if (graph != nullptr && graph->is_output(name))
        result.doubts.push_back(text("the second run lacks the output '", name, "'"));
      continue;
    }
    const Tensor ours = a.read(name);
    Tensor theirs = b.read(match.recorded_by_name.at(name));
    const auto layout =
        ours.shape() == theirs.shape() ? std::nullopt : closest_layout(theirs, ours);
    if (layout && (is_channel_last(*layout) || std::ranges::is_sorted(layout->order))) {
      theirs = layout->apply(theirs);
      result.layouts[name] = show(layout->order);
    }
    if (options.thresholds.empty() && !is_float(ours.type())) integers.insert(name);
    LayerResult layer{.place = {name, name, "", {}, 0},
                      .shape = ours.shape(),
                      .total = result.comparators.compare(ours, theirs)};
    if (order(name) > 0) {
      const Layer cut = layer_above(*graph, name, common);
      layer.place = place_of(*graph, cut);
      inputs.push_back(cut.inputs);
    } else {
      inputs.push_back(result.layers.empty() ? Names() : Names{result.layers.back().place.tensor});
    }
    layer.place.order = result.layers.size();
    layer.ignored = is_ignored(layer.place, options.ignore);
    if (layer.total->statistics.broken > 0 && !result.first_non_finite)
      result.first_non_finite = layer.place;
    result.layers.push_back(layer);
    options.progress("comparing", result.layers.size(), common.size());
  }
  apply_thresholds(result, thresholds, [&](size_t i) { return inputs[i]; }, integers);
  return result;
}

}  // namespace layerdiff
