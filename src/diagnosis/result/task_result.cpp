#include "diagnosis/result/task_result.h"

#include <algorithm>

namespace layerdiff {
namespace {

/// A later step of a decoder.
void extend(Example& example, const Example& step) {
  example.error = std::max(example.error, step.error);
  example.scored.tally.merge(step.scored.tally);
  if (example.scored.reference.kind != "tokens") return;
  for (const auto side : {&Scored::reference, &Scored::target})
    std::ranges::copy((step.scored.*side).rows, std::back_inserter((example.scored.*side).rows));
}

void withdraw_losses(Result& result) {
  // A loss that ruins what a faulty layer reads has no impact, and was not found by the budget.
  const auto is_loss = [](const Finding& finding) {
    return finding.kind == FindingKind::precision &&
           (finding.impact || finding.cause.id != "overflow");
  };
  for (LayerResult& layer : result.layers) {
    const Finding* finding = result.finding_at(layer.place.tensor);
    if (layer.status != Status::precision || (finding != nullptr && !is_loss(*finding))) continue;
    layer.status = Status::ok;
    for (const Status status : {Status::overflow, Status::underflow}) {
      if (finding != nullptr && finding->cause.id == name_of(status)) layer.status = status;
    }
  }
  std::erase_if(result.findings, is_loss);
  result.spread = false;
}

}  // namespace

void merge_task(Result& result, const Result& later) {
  TaskResult& task = result.task;
  if (task.outputs.empty()) {
    task.outputs = later.task.outputs;
    task.reading = later.task.reading;
  }
  task.tally.merge(later.task.tally);

  std::vector<Example>& examples = result.examples;
  for (Example example : later.examples) {
    example.sample += result.samples;
    const auto known = std::ranges::find(examples, example.sample, &Example::sample);
    if (known == examples.end()) {
      examples.push_back(std::move(example));
    } else {
      extend(*known, example);
    }
  }
  std::ranges::sort(examples, std::greater<>(), [&](const Example& example) {
    const double badness = task.task != nullptr ? task.task->badness(example.scored.tally) : 0;
    return std::tuple(badness, example.error, -example.sample);
  });
  const int64_t latest = result.samples + later.samples - 1;
  for (size_t i = examples.size(); i-- > kMostExamples;) {
    if (examples[i].sample != latest) examples.erase(examples.begin() + static_cast<int64_t>(i));
  }
}

Result with_task_settled(Result result, const Budget& budget) {
  const bool some_sample_missed = !result.within_budget();
  result.task.within_budget = budget.met_by(result.task.tally);
  for (OutputResult& output : result.outputs) {
    const bool serves_task = std::ranges::count(result.task.outputs, output.name) > 0;
    output.within_budget =
        output.within_but_for_task && (result.task.within_budget || !serves_task);
  }
  if (some_sample_missed && result.within_budget()) withdraw_losses(result);
  return result;
}

}  // namespace layerdiff
