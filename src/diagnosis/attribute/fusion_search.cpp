#include "diagnosis/attribute/fusion_search.h"

#include <algorithm>
#include <utility>

#include "diagnosis/acquire/halving.h"
#include "diagnosis/align/names.h"
#include "diagnosis/judge/variants/variants.h"
#include "diagnosis/judge/walk.h"

namespace layerdiff {

FusionSearch::FusionSearch(Probe& probe, const Job& job, const Formats& formats,
                           std::set<size_t> known, Counted counted)
    : probe_(probe),
      job_(job),
      formats_(formats),
      known_(std::move(known)),
      counted_(counted),
      layers_(cut_into_layers(probe.graph, probe.tappable())) {
  std::erase_if(layers_, [&](const Layer& layer) { return probe.graph.is_static(layer.tensor); });
}

NameSet FusionSearch::window_taps(size_t width, size_t offset) const {
  std::map<std::string, size_t> window_of;
  NameSet taps;
  for (size_t i = 0; i < layers_.size(); ++i) {
    const Layer& layer = layers_[i];
    const size_t window = window_of[layer.tensor] = (i + offset) / width;
    // A known fault gets a window to itself.
    const bool known = known_.contains(layer.nodes.back());
    if (known) taps.insert(layer.tensor);
    for (const std::string& name : layer.inputs) {
      if (window_of.contains(name) && (known || window_of[name] != window)) taps.insert(name);
    }
  }
  return taps;
}

std::shared_ptr<Recording> FusionSearch::try_run(const NameSet& taps, const Names& disabled) {
  job_.require_time();
  job_.options.progress(text("searching fused regions: run ", probe_.runs + 1), 0, 1);
  try {
    return probe_.run(taps, disabled);
  } catch (const TargetError&) {
    return nullptr;
  }
}

std::optional<FusedFault> FusionSearch::first_failure(const std::shared_ptr<Recording>& run,
                                                      const Layer* region) const {
  if (!run) return std::nullopt;
  const Graph& graph = probe_.graph;
  const NameMap names = match_names(graph.computed(), run->names(), {}).recorded_by_name;
  const auto replayer = std::make_shared<Replayer>(job_.interpreter, graph,
                                                   Taps(probe_.inputs, {Batch{0, run}}, names),
                                                   formats_, *job_.profile);
  std::vector<Layer> layers = cut_into_layers(graph, replayer->taps.tensors());
  std::erase_if(layers, [&](const Layer& layer) {
    if (std::ranges::any_of(layer.nodes, [&](size_t id) { return known_.contains(id); }))
      return true;
    return region != nullptr && !std::ranges::binary_search(region->nodes, layer.nodes.back());
  });
  std::optional<FusedFault> fault;
  walk(*replayer, layers, Origin::windows, [&](const Step& step) {
    const Status status = step.judgement.status;
    const bool out_of_range = (status == Status::overflow || status == Status::underflow) &&
                              step.judgement.variant != kClampedConstant;
    const bool fails = status == Status::defect ||
                       (out_of_range && counted_ >= Counted::overflows) ||
                       (status == Status::remark && counted_ == Counted::remarks);
    if (!fails) return;
    if (fault) {
      ++fault->other_regions;
    } else {
      fault = {step.layer, step.judgement, replayer};
      if (status == Status::remark) fault->judgement.status = Status::defect;
    }
  });
  return fault;
}

std::optional<FusedFault> FusionSearch::find() {
  constexpr size_t kFirstWidth = 16;  // Chosen: at one of two offsets, any 8 layers stay whole.
  // Wider windows are judged too loosely to be worth their runs, except the whole graph at last.
  constexpr size_t kLastWidth = 64;
  for (size_t width = kFirstWidth; width <= kLastWidth && width < 2 * layers_.size(); width *= 2) {
    // A region that the one cut splits is whole under the other.
    std::optional<FusedFault> fault = first_failure(try_run(window_taps(width, 0)));
    std::optional<FusedFault> shifted = first_failure(try_run(window_taps(width, width / 2)));
    if (shifted && (!fault || shifted->layer.nodes.back() < fault->layer.nodes.back()))
      fault = shifted;
    if (fault) return narrow(*fault);
  }
  const std::optional<FusedFault> whole =
      first_failure(try_run(window_taps(layers_.size() + 1, 0)));
  return whole ? std::optional(narrow(*whole)) : std::nullopt;
}

FusedFault FusionSearch::narrow(FusedFault fault) {
  window_ = fault;
  const auto inner_tensors = [&] {
    Names inner;
    for (const Layer& layer : layers_) {
      if (layer.tensor != fault.layer.tensor &&
          !fault.replayer->taps.tensors().contains(layer.tensor) &&
          std::ranges::binary_search(fault.layer.nodes, layer.nodes.back())) {
        inner.push_back(layer.tensor);
      }
    }
    return inner;
  };
  const auto persists_with = [&](const auto& begin, const auto& end) {
    NameSet taps = fault.replayer->taps.tensors();
    taps.insert(begin, end);
    std::optional<FusedFault> smaller = first_failure(try_run(taps), &fault.layer);
    if (!smaller) return false;
    smaller->other_regions = fault.other_regions;
    fault = *smaller;
    return true;
  };
  // Tap as much of the window's end as the fault survives, then as much of its start.
  Names inner = inner_tensors();
  largest_holding(inner.size(), [&](size_t n) {
    return persists_with(inner.rbegin(), inner.rbegin() + static_cast<int64_t>(n));
  });
  inner = inner_tensors();
  largest_holding(inner.size(), [&](size_t n) {
    return persists_with(inner.begin(), inner.begin() + static_cast<int64_t>(n));
  });
  // What is left may hold side branches that only feed the region.
  inner = inner_tensors();
  if (inner.empty()) return fault;
  const NameSet main_branch = downstream_of(probe_.graph, {inner.front()});
  std::erase_if(inner, [&](const std::string& name) { return main_branch.contains(name); });
  if (!inner.empty()) persists_with(inner.begin(), inner.end());
  return fault;
}

Names FusionSearch::curing_passes() {
  return fewest_to_disable(probe_.backend.passes(), [&](const Names& disabled) {
    const auto run = try_run(window_.replayer->taps.tensors(), disabled);
    return run && !first_failure(run, &window_.layer);
  });
}

}  // namespace layerdiff
