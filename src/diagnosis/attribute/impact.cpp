#include "diagnosis/attribute/impact.h"

#include <algorithm>
#include <cmath>

#include "tensor/blocks.h"

namespace layerdiff {

Value Impacts::with_own_error(const Layer& layer, const Value& exact,
                              std::map<std::string, Value>& shared) const {
  const Tensor actual = replayer_.actual(layer);
  const Arithmetic how = replayer_.arithmetic.untracked();
  const Tensor replayed = layer.borrowed.empty()
                              ? replayer_.replay(layer, how).data
                              : replayer_.replay_sharing(layer, how, shared).data;
  Value result = exact;
  if (actual.shape() != exact.shape() || replayed.shape() != exact.shape())
    return how.exact(actual, exact.type);
  const bool integers = !is_float(exact.type);
  const auto inject = [integers](double x, double y, double t) {
    if (t == y || (std::isnan(t) && std::isnan(y))) return x;
    // In this order, since x and y may be a mask of 1e38 that would swallow t.
    return integers || !std::isfinite(t) || !std::isfinite(y) ? t : t + (x - y);
  };
  result.data = transform(exact.data.type(), inject, exact.data, replayed, actual);
  return result;
}

Impacts::Impacts(const Job& job, const Replayer& replayer, const std::vector<Layer>& layers,
                 const OutputJudge& judge)
    : replayer_(replayer), layers_(layers), judge_(judge), outputs_(outputs_with({})) {
  const NameSet counted(job.outputs.begin(), job.outputs.end());
  for (const std::string& name : job.graph->outputs()) {
    if (!counted.contains(name)) outputs_.erase(name);
  }
}

Outputs Impacts::outputs_with(std::span<const size_t> chosen) const {
  Run run(replayer_.interpreter, replayer_.graph, replayer_.taps.inputs());
  std::map<std::string, Value> shared;
  for (size_t index = 0; index < layers_.size(); ++index) {
    const Layer& layer = layers_[index];
    const Value exact = run.value_of(layer.tensor);
    if (!exact) {
      run.replace(layer.tensor, replayer_.input(layer, layer.tensor, {}));
    } else if (std::ranges::binary_search(chosen, index)) {
      run.replace(layer.tensor, with_own_error(layer, exact, shared));
    }
  }
  Outputs outputs;
  for (const std::string& name : replayer_.graph.outputs()) {
    if (const Value output = run.value_of(name)) outputs[name] = output;
  }
  return outputs;
}

double Impacts::of(std::span<const size_t> chosen,
                   const std::function<void(const TensorMap&)>& see) const {
  try {
    TensorMap moved;
    for (const auto& [name, output] : outputs_with(chosen)) {
      if (outputs_.contains(name)) moved[name] = output.data;
    }
    if (see) see(moved);
    return judge_.worst_error(outputs_, moved);
  } catch (const InputError&) {
    return kInfinity;  // The error, in a shape or an index, stops the model.
  } catch (const Unsupported&) {
    return 0;
  }
}

Impacts::Harm Impacts::harm_of(std::span<const size_t> chosen) const {
  Harm harm;
  harm.impact = of(chosen, [&](const TensorMap& moved) {
    harm.breaks_budget = !judge_.missed(outputs_, moved).empty();
  });
  harm.breaks_budget |= harm.impact == kInfinity;
  return harm;
}

std::vector<Impacts::Share> Impacts::heavy(const Job& job, const std::vector<size_t>& candidates,
                                           double total) const {
  Search state{job, total};
  search(candidates, state);
  return state.found;
}

void Impacts::search(std::span<const size_t> candidates, Search& state) const {
  // Errors that add up need far fewer runs, and give no more layers than this. But below a jump
  // that any error trips, every layer seems to hold much.
  constexpr int kMostRuns = 80;
  constexpr auto kMostFound = static_cast<size_t>(1 / kBlamedShare);
  auto& [job, total, runs, explained, found] = state;
  // Errors in one half can partly cancel, so a half is opened a little below the share.
  constexpr double kWorthOpening = 0.15;
  // Below a layer that explains most of the error, the target worked on wrong values. What it lost
  // there says little about those layers.
  constexpr double kMost = 0.75;
  const auto open = [&](size_t index) { return !state.explained.contains(layers_[index].tensor); };
  std::vector<size_t> left;
  std::ranges::copy_if(candidates, std::back_inserter(left), open);
  if (left.empty() || found.size() == kMostFound || ++runs > kMostRuns) return;
  job.options.progress("measuring impact", runs, kMostRuns);
  const double impact = of(left);
  if (impact < (left.size() == 1 ? kBlamedShare : kWorthOpening) * total) return;
  if (left.size() == 1) {
    found.push_back({left[0], impact});
    if (impact >= kMost * total)
      explained.merge(downstream_of(replayer_.graph, {layers_[left[0]].tensor}));
    return;
  }
  search(std::span(left).first(left.size() / 2), state);
  search(std::span(left).subspan(left.size() / 2), state);
}

}  // namespace layerdiff
