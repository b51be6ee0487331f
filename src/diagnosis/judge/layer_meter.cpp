#include "diagnosis/judge/layer_meter.h"

#include <algorithm>

namespace layerdiff {

LayerMeter::LayerMeter(const Job& job, const Sample& sample)
    : job_(job), run_(job.interpreter, *job.graph, sample.inputs), chosen_(sample.reference) {
  if (chosen_ == nullptr) return;
  for (const std::string& name : chosen_->names()) chosen_names_.insert(name);
}

Value LayerMeter::reference(const std::string& tensor) {
  Value value = run_.value_of(tensor);
  if (value && chosen_names_.contains(tensor)) value.data = chosen_->read(tensor);
  return value;
}

LayerResult LayerMeter::measure(const Replayer& source, const Layer& layer, const Tensor& actual,
                                const Judgement& judgement) {
  LayerResult result{.place = place_of(*job_.graph, layer),
                     .status = judgement.status,
                     .note = judgement.note,
                     .shape = actual.shape(),
                     .variant = std::string(judgement.variant)};
  result.ignored = is_ignored(result.place, job_.options.ignore);
  if (judgement.status != Status::unchecked) result.excess = judgement.excess;
  if (const Value exact = reference(layer.tensor)) {
    result.total = job_.options.comparators.compare(exact.data, actual);
  } else {
    // Only the target can compute it, so the reference goes on from the target's value.
    run_.replace(layer.tensor, source.input(layer, layer.tensor, {}));
  }
  result.outside = std::ranges::any_of(
      layer.nodes, [&](size_t id) { return job_.interpreter.went_outside(job_.graph->node(id)); });
  return result;
}

std::optional<Detail> LayerMeter::detail(const LayerResult& layer, const Tensor& expected,
                                         const Tensor& actual, const Coding& coding) {
  constexpr int kMostDetailed = 400;  // Each takes a few kilobytes of the report.
  if (!expected || expected.shape() != actual.shape() || actual.size() == 0) return std::nullopt;
  const bool suspect = layer.status != Status::ok || (layer.excess && !layer.excess->passes());
  int& drawn = suspect ? suspect_details_ : healthy_details_;
  if (++drawn > kMostDetailed) return std::nullopt;
  Detail detail = detail_of(expected, actual, suspect);
  if (coding) detail.encoding = coding.summary(expected);
  return detail;
}

}  // namespace layerdiff
