#include "diagnosis/diagnosis.h"

#include <algorithm>
#include <utility>

#include "diagnosis/examination.h"
#include "diagnosis/precision.h"
#include "diagnosis/survey.h"
#include "diagnosis/tapping.h"

namespace layerdiff {

Diagnosis::Diagnosis(GraphPtr graph, Interpreter interpreter, Options options)
    : graph_(std::move(graph)), interpreter_(std::move(interpreter)), options_(std::move(options)) {
  result_.comparators = options_.comparators;
  result_.thresholds = options_.thresholds;
  for (const std::string& condition : options_.thresholds)
    thresholds_.emplace_back(condition, options_.comparators);
  if (!options_.budget.empty()) budget_.emplace(options_.budget, options_.comparators);
  if (!options_.precision.empty() && options_.precision != "model")
    default_budget(options_.precision);
  if (!options_.accumulator.empty()) {
    require(options_.accumulator == "fp32" || options_.accumulator == "fp16",
            "unknown accumulator '", options_.accumulator, "': use fp32 or fp16");
    arithmetic_.formats.accumulator = &format_named(options_.accumulator);
  }
  for (const Node& node : graph_->nodes()) result_.nodes += node.op != "Constant" ? 1 : 0;
  require(!graph_->outputs().empty(), "the model has no outputs");
  for (const Graph::Input& input : executed().inputs()) {
    require(graph_->is_input(input.name), "the target model has the input '", input.name,
            "', which the model lacks; both need the same input names");
  }
}

void Diagnosis::settle_precision(Taps& taps, bool recorded) {
  if (!settled_) {
    const std::string& stated = options_.precision;
    const bool given = !stated.empty() && stated != "model";
    const bool integers = stated.starts_with("int") || stated == "fp8";
    const Survey found =
        stated.empty() || recorded ? survey(interpreter_, executed(), taps) : Survey();
    settled_ = found.telling || !stated.empty();
    unreadable_ = found.unreadable;
    if (stated.empty()) arithmetic_.formats.storage = found.storage;
    if (given && !integers) arithmetic_.formats.storage = &format_named(stated);
    encodings_unknown_ = (integers || (stated.empty() && found.quantised)) &&
                         std::ranges::none_of(executed().nodes(), is_quantised);

    result_.precision =
        precision_of(executed(), arithmetic_.formats.storage, options_.target_graph != nullptr);
    if (integers || encodings_unknown_) result_.precision = integers ? stated : "int8";
    result_.precision_source =
        given ? "stated"
              : (arithmetic_.formats.storage != nullptr || encodings_unknown_ ? "values" : "model");
    if (options_.budget.empty())
      budget_.emplace(default_budget(result_.precision), options_.comparators);
    result_.budget = budget_->condition();
  }
  for (const auto& [name, reason] : unreadable_) {
    taps.drop(name);
    result_.unaligned[name] = reason;
  }
}

Observation Diagnosis::add(const TensorMap& inputs, Backend& backend, const Recording* reference) {
  Probe probe(backend, executed(), inputs);
  try {
    options_.progress("running the target", 0, 1);
    Observation observation = observe(probe);
    Result found = Examination(*this, inputs, observation, &probe, reference).run();
    found.target_runs = probe.runs;
    result_.merge(found);
    return observation;
  } catch (const TargetError& failure) {
    // If the reference cannot run these inputs either, they are at fault and the target is not.
    Run run(interpreter_, *graph_, inputs);
    for (const std::string& output : graph_->outputs()) run.value_of(output);
    doubt("the target failed", failure.what());
    result_.target_runs += probe.runs;
    return {};
  }
}

void Diagnosis::add(const TensorMap& inputs, const Observation& recorded,
                    const Recording* reference) {
  result_.merge(Examination(*this, inputs, recorded, nullptr, reference).run());
}

void Diagnosis::doubt(const std::string& reason, const std::string& target_output) {
  if (std::ranges::find(result_.doubts, reason) == result_.doubts.end())
    result_.doubts.push_back(reason);
  if (!target_output.empty()) result_.target_output = target_output;
}

std::set<int64_t> Diagnosis::notable_samples() const {
  std::set<int64_t> samples;
  for (const Finding& finding : result_.findings) samples.insert(finding.sample);
  return samples.empty() ? std::set{searched_sample_} : samples;
}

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
