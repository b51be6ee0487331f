#include "diagnosis/judge/layer_meter.h"

#include <algorithm>

namespace layerdiff {

LayerMeter::LayerMeter(const Job& job, const Sample& sample)
    : job_(job), sample_(sample), run_(job.interpreter, *job.graph, sample.inputs) {
  if (sample.reference == nullptr) return;
  for (const std::string& name : sample.reference->names()) chosen_names_.insert(name);
}

Value LayerMeter::reference(const std::string& tensor) {
  const bool is_shared = sample_.shared != nullptr && sample_.shared->values.contains(tensor);
  Value value;
  try {
    value = is_shared ? sample_.shared->values.at(tensor) : run_.value_of(tensor);
  } catch (const OutOfTime&) {
    is_cut_short_ = true;
  }
  if (value && chosen_names_.contains(tensor)) value.data = sample_.reference->read(tensor);
  return value;
}

Comparison LayerMeter::compare(const std::string& tensor, const Tensor& expected,
                               const Tensor& actual) const {
  return sample_.padding.compare(job_.options.comparators, tensor, expected, actual);
}

LayerResult LayerMeter::measure(const Replayer& source, const Layer& layer, const Tensor& actual,
                                const Judgement& judgement) {
  LayerResult result{.place = place_of(*job_.graph, layer),
                     .status = judgement.status,
                     .note = judgement.note,
                     .shape = actual.shape(),
                     .variant = std::string(judgement.variant)};
  result.ignored = job_.ignores(result.place);
  if (judgement.status != Status::unchecked) result.excess = judgement.excess;
  if (const Value exact = reference(layer.tensor)) {
    result.total = compare(layer.tensor, exact.data, actual);
  } else if (!is_cut_short_) {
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
  Detail detail = detail_of(
      expected, suspect ? actual : sample_.padding.mended(layer.place.tensor, expected, actual),
      suspect);
  if (coding) detail.encoding = coding.summary(expected);
  return detail;
}

}  // namespace layerdiff
