#include "diagnosis/diagnosis.h"

#include <algorithm>
#include <utility>

#include "diagnosis/align/default_budget.h"
#include "diagnosis/judge/namesakes.h"
#include "diagnosis/pipeline.h"
#include "diagnosis/result/checkpoint.h"
#include "diagnosis/result/nesting.h"
#include "diagnosis/result/task_result.h"

namespace layerdiff {
namespace {

void require_runnable(const Job& job, const TensorMap& inputs) {
  try {
    Run run(job.interpreter, *job.graph, inputs);
    for (const std::string& output : job.graph->outputs()) run.value_of(output);
  } catch (const OutOfTime&) {  // NOLINT(bugprone-empty-catch): nothing was shown against them.
  }
}

}  // namespace

Diagnosis::Diagnosis(GraphPtr graph, Interpreter interpreter, Options options)
    : job_(std::move(graph), std::move(interpreter), std::move(options)),
      state_(State::initial(job_)) {}

Observation Diagnosis::add(const TensorMap& inputs, Backend& backend, const Recording* reference) {
  const std::shared_ptr<const ReferenceRun> shared = std::exchange(shared_, nullptr);
  Probe probe(backend, job_.executed(), inputs);
  try {
    job_.options.progress("running the target", 0, 1);
    job_.require_time();
    Sample sample =
        prepared({inputs, {.untapped = probe.run({})}, &probe, reference}, shared.get());
    if (screen_sample(job_, sample, state_)) return sample.observation;
    job_.require_time();
    sample.observation = observe(probe, sample.observation.untapped);
    diagnose_sample(job_, sample, state_);
    return sample.observation;
  } catch (const OutOfTime&) {
    doubt(kNotAllJudged);
  } catch (const TargetError& failure) {
    // If the reference cannot run these inputs either, they are at fault and the target is not.
    require_runnable(job_, inputs);
    doubt("the target failed", failure.what());
  }
  state_.result.target_runs += probe.runs;
  return {};
}

void Diagnosis::add(const TensorMap& inputs, const Observation& recorded,
                    const Recording* reference) {
  const std::shared_ptr<const ReferenceRun> shared = std::exchange(shared_, nullptr);
  try {
    const Sample sample{.inputs = inputs, .observation = recorded, .reference = reference};
    diagnose_sample(job_, prepared(sample, shared.get()), state_);
  } catch (const OutOfTime&) {
    doubt(kNotAllJudged);
  }
}

Sample Diagnosis::prepared(Sample sample, const ReferenceRun* shared) const {
  sample.step = step_;
  sample.shared = shared;
  sample.padding =
      shared != nullptr ? shared->padding : Padding(job_.interpreter, *job_.graph, sample.inputs);
  return sample;
}

const Result& Diagnosis::result() const {
  if (job_.budget.on_task.empty()) return state_.result;
  return settled_ = with_task_settled(state_.result, job_.budget);
}

void Diagnosis::add_inner(const std::string& node, const Unrolled& unrolled) {
  if (layer_holding(state_.result, node) == nullptr) return;
  Options options = job_.options;
  options.target_graph = unrolled.target_graph;
  options.map.clear();
  options.outputs.clear();
  options.task.clear();
  options.announce = Options().announce;  // Its layers get their names only later.
  options.budget = show(job_.budget.general);
  const Job job(unrolled.graph, job_.interpreter, options);
  // The inside is held to the formats and the budget of the whole.
  const Precision& outer = state_.precision;
  State inner = State::initial(job);
  inner.settle(
      {.settled = true, .name = outer.name, .budget = outer.budget, .formats = outer.formats});
  try {
    diagnose_sample(job, {unrolled.inputs, {.tapped = {{0, unrolled.taps}}, .verbatim = true}},
                    inner);
  } catch (const OutOfTime&) {
    return doubt(kNotAllJudged);
  }
  add_inner_result(state_.result, node, std::move(inner.result), step_);
}

void Diagnosis::doubt(const std::string& reason, const std::string& target_output) {
  Result& result = state_.result;
  if (std::ranges::find(result.doubts, reason) == result.doubts.end())
    result.doubts.push_back(reason);
  if (!target_output.empty()) result.target_output = target_output;
}

std::set<int64_t> Diagnosis::notable_samples() const {
  std::set<int64_t> samples;
  for (const Finding& finding : state_.result.findings) samples.insert(finding.sample);
  return samples.empty() ? std::set{state_.searched_sample} : samples;
}

AlignedTensors Diagnosis::aligned(const TensorMap& inputs, const Observation& recorded) const {
  const auto job = std::make_shared<const Job>(job_);
  const Sample sample{inputs, recorded};
  // Layouts, and the pairs of a converted model, are learnt only by judging.
  return {job, judge_by_values(*job, sample, align(*job, sample, state_.precision)).checks.target};
}

std::string Diagnosis::save() const { return to_bytes(state_); }

std::string Diagnosis::briefing() const { return to_bytes(briefing_of(state_)); }

void Diagnosis::restore(const std::string& state) {
  step_.reset();
  state_ = State::initial(job_);
  state_.merge(state_from_bytes(state));
}

void Diagnosis::merge(const std::string& state) { state_.merge(news_of(state_from_bytes(state))); }

bool reproduces(const Interpreter& interpreter, const Graph& graph, const TensorMap& inputs,
                const TensorMap& outputs) {
  const Comparators comparators;
  const Threshold budget(default_budget(precision_of(graph, nullptr, false)), comparators);
  Run run(interpreter, graph, inputs);
  return std::ranges::all_of(outputs, [&](const auto& entry) {
    const Value ours = run.value_of(entry.first);
    return !ours || budget.met_by(comparators.compare(ours.data, entry.second), comparators);
  });
}

}  // namespace layerdiff
