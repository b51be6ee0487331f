#include "diagnosis/result/state.h"

#include <algorithm>

#include "diagnosis/align/default_budget.h"

namespace layerdiff {

State State::initial(const Job& job) {
  const auto computes = [](const Node& node) { return node.op != "Constant"; };
  return {
      .precision = initial_precision(job.options),
      .result = {.comparators = job.options.comparators,
                 .thresholds = job.options.thresholds,
                 .nodes = static_cast<size_t>(std::ranges::count_if(job.graph->nodes(), computes)),
                 .profile = std::string(job.profile->name),
                 .task = {.task = job.budget.task, .budget = show(job.budget.on_task)}}};
}

void State::settle(const Precision& found) {
  precision = found;
  result.precision = found.name;
  result.precision_source = found.source;
  result.budget = found.budget;
}

void State::add(const Result& of_sample, std::optional<double> searched_error) {
  result.merge(of_sample);
  if (!searched_error) return;
  worst_searched = *searched_error;
  searched_sample = result.samples - 1;
}

void State::merge(const State& later) {
  if (!precision.settled) {
    Precision found = later.precision;
    found.formats.accumulator =
        precision.formats.accumulator;                    // It is an option, and is not saved.
    if (found.settled) (void)default_budget(found.name);  // Throws if it is damaged.
    settle(found);
  }
  if (later.worst_searched > worst_searched) {
    worst_searched = later.worst_searched;
    searched_sample = result.samples + later.searched_sample;
  }
  if (later.screening.first_samples.size() > screening.first_samples.size())
    screening = later.screening;
  if (!later.result.target_output.empty()) result.target_output = later.result.target_output;
  result.merge(later.result);
}

}  // namespace layerdiff
