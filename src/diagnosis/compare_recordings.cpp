// Comparing two runs without a model.

#include <algorithm>
#include <utility>

#include "diagnosis/align/default_budget.h"
#include "diagnosis/align/format_votes.h"
#include "diagnosis/align/layouts.h"
#include "diagnosis/align/names.h"
#include "diagnosis/attribute/thresholds.h"
#include "diagnosis/diagnosis.h"

namespace layerdiff {
namespace {

Names default_thresholds(const Recording& a, const Recording& b, const Options& options) {
  const bool stated_narrow = !options.precision.empty() && options.precision != "model" &&
                             options.precision != "fp32" && options.precision != "fp64";
  if (!stated_narrow && is_in_full_precision(a) && is_in_full_precision(b))
    return {"cosine>=0.99", default_budget("fp32")};
  // Cosine is blind to scale, so this adds the SQNR that goes with it.
  return {"cosine>=0.99", "sqnr_db>=15"};
}

/// Without a graph the outputs are not known, but some pairs cannot be enough: the shared inputs
/// alone, or any that leave out the last tensor of the trusted run.
std::optional<std::string> doubt_about_pairs(const Result& result, const Names& first_run,
                                             bool second_has_more) {
  const auto is_equal = [](const LayerResult& layer) {
    return layer.total && layer.total->statistics.different == 0;
  };
  const size_t paired = result.layers.size();
  if (paired == first_run.size()) return std::nullopt;
  if (std::ranges::all_of(result.layers, is_equal) &&
      (second_has_more || 2 * paired < first_run.size()))
    return "the tensors that both runs have are identical, and may be only their inputs; pair the "
           "others with --map";
  if (result.layers.back().place.tensor == first_run.back()) return std::nullopt;
  return text("the second run lacks '", first_run.back(), "', the last tensor of the first");
}

bool has_numbers(const LayerResult& layer) {
  return layer.total &&
         (layer.total->statistics.finite > 0 || layer.total->statistics.incomparable());
}

}  // namespace

void apply_thresholds(Result& result, const std::vector<Threshold>& thresholds,
                      const std::function<Names(size_t layer)>& inputs_of, const NameSet& exact) {
  const Findings found =
      blame_thresholds(result.layers, result.comparators, thresholds, inputs_of, exact);
  result.layers = found.applied_to(std::move(result.layers));
  result.findings.insert(result.findings.end(), found.findings.begin(), found.findings.end());
}

Result compare_recordings(const Recording& a, const Recording& b, const Graph* graph,
                          const Options& options) {
  Result result{.comparators = options.comparators, .thresholds = options.thresholds, .samples = 1};
  if (result.thresholds.empty()) result.thresholds = default_thresholds(a, b, options);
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
  if (graph == nullptr) {
    if (const auto doubt = doubt_about_pairs(result, names, !match.unaligned.empty()))
      result.doubts.push_back(*doubt);
  }
  const auto counts = [&](const LayerResult& layer) {
    return (graph == nullptr || graph->is_output(layer.place.tensor)) && has_numbers(layer);
  };
  if (result.doubts.empty() && std::ranges::none_of(result.layers, counts))
    result.doubts.emplace_back("no number was compared: the tensors are empty, NaN or infinite");
  apply_thresholds(result, thresholds, [&](size_t i) { return inputs[i]; }, integers);
  return result;
}

}  // namespace layerdiff
