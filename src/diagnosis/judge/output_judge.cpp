#include "diagnosis/judge/output_judge.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "comparators/metrics.h"
#include "diagnosis/align/default_budget.h"
#include "diagnosis/measure/excess.h"

namespace layerdiff {
namespace {

Reading reading_of(const Job& job, const TensorMap& inputs, const Outputs& exact,
                   const Padding& padding) {
  const Task* task = job.budget.task;
  if (task == nullptr) return {};
  TaskSample sample{.inputs = inputs, .mask = attention_mask(inputs)};
  for (const std::string& name : job.outputs) {
    if (!exact.contains(name)) continue;
    sample.names.push_back(name);
    const Tensor& output = sample.outputs[name] = exact.at(name).data;
    if (const Tensor real = padding.real(name, output.shape())) sample.real[name] = real;
  }
  Reading reading = task->read(sample);
  const auto described = [&](const std::string& name) {
    return text("'", name, "' (", name_of(exact.at(name).type), show(exact.at(name).shape()), ")");
  };
  // The output that fits may be one that the target did not give, which the verdict says.
  require(!reading.outputs.empty() || sample.names.size() < job.outputs.size(), "the task ",
          task->name, " does not fit ", list_of(sample.names, ", ", described), "; it needs ",
          task->needs);
  return reading;
}

}  // namespace

OutputJudge::OutputJudge(const Job& job, const std::string& precision, const TensorMap& inputs,
                         Outputs exact, Padding padding)
    : comparators_(job.options.comparators),
      budget_(job.budget),
      default_(default_budget(precision), comparators_),
      exact_(std::move(exact)),
      padding_(std::move(padding)),
      reading_(reading_of(job, inputs, exact_, padding_)) {}

bool OutputJudge::serves_task(const std::string& name) const {
  return !budget_.on_task.empty() && std::ranges::count(reading_.outputs, name) > 0;
}

Conditions OutputJudge::stated_for(const std::string& name) const {
  return budget_.by_name.contains(name) ? budget_.by_name.at(name) : budget_.general;
}

Conditions OutputJudge::conditions_of(const std::string& name) const {
  Conditions stated = stated_for(name);
  return stated.empty() && !serves_task(name) ? Conditions{default_} : stated;
}

Comparison OutputJudge::compare(const std::string& name, const Value& ours,
                                const Tensor& theirs) const {
  const auto [reference, target] = comparable(ours, theirs);
  return padding_.compare(comparators_, name, reference, target);
}

double OutputJudge::error_of(const std::string& name, const Value& ours,
                             const Tensor& theirs) const {
  const auto [reference, target] = comparable(ours, theirs);
  const auto [real_reference, real_target] = padding_.blanked(name, reference, target);
  return std::pow(relative_l2(layerdiff::compare(real_reference, real_target)), 2);
}

double OutputJudge::worst_error(const Outputs& ours, const TensorMap& run) const {
  double worst = 0;
  for (const auto& [name, theirs] : run) {
    if (ours.contains(name)) worst = std::max(worst, error_of(name, ours.at(name), theirs));
  }
  return worst;
}

bool OutputJudge::met_by(const Conditions& conditions, const Comparison& error) const {
  return std::ranges::all_of(conditions, [&](const Threshold& threshold) {
    return threshold.met_by(error, comparators_);
  });
}

bool OutputJudge::meets(const std::string& name, const Value& ours, const Tensor& theirs) const {
  const Comparison error = compare(name, ours, theirs);
  const bool is_broken = error.statistics.shapes_differ
                             ? all_finite(ours.data) && !all_finite(theirs)
                             : error.statistics.broken > 0;
  return !is_broken && met_by(conditions_of(name), error);
}

bool OutputJudge::is_close(const std::string& name, const Value& ours, const Tensor& theirs) const {
  const Conditions stated = stated_for(name);
  return met_by(stated.empty() ? Conditions{default_} : stated, compare(name, ours, theirs));
}

std::optional<Scored> OutputJudge::score(const TensorMap& run) const {
  const auto is_given = [&](const std::string& name) { return run.contains(name); };
  if (reading_.outputs.empty() || !std::ranges::all_of(reading_.outputs, is_given))
    return std::nullopt;
  return reading_.score(run);
}

NameSet OutputJudge::missed(const Outputs& ours, const TensorMap& run) const {
  NameSet missed;
  for (const auto& [name, theirs] : run) {
    if (ours.contains(name) && !meets(name, ours.at(name), theirs)) missed.insert(name);
  }
  if (budget_.on_task.empty()) return missed;
  if (const std::optional<Scored> scored = score(run); scored && !budget_.met_by(scored->tally))
    missed.insert(reading_.outputs.begin(), reading_.outputs.end());
  return missed;
}

OutputJudge judge_of(const Job& job, const std::string& precision, const TensorMap& inputs,
                     const TensorMap& expected, Padding padding) {
  Outputs exact;
  for (const std::string& name : job.outputs) {
    if (expected.contains(name)) exact[name] = {expected.at(name), expected.at(name).type()};
  }
  return {job, precision, inputs, exact, std::move(padding)};
}

}  // namespace layerdiff
