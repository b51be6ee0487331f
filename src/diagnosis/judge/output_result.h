// What is reported of one output of the user's model.
#pragma once

#include <optional>
#include <string>

#include "comparators/agreement.h"
#include "comparators/comparator.h"
#include "tasks/task.h"

namespace layerdiff {

struct OutputResult {
  std::string name;
  std::optional<Comparison> error;  ///< Absent if either side lacks the output.
  bool within_budget = true;        ///< On every sample.
  Agreement agreement;              ///< Without rows unless the output holds scores of classes.
  double worst_error = 0;           ///< The relative L2 error of `worst_sample`.
  int64_t worst_sample = 0;
  Shape reference_shape;  ///< These two are set only if they differ, on the first such sample.
  Shape target_shape;
  std::string budget;               ///< The conditions that hold for it.
  bool within_but_for_task = true;  ///< `within_budget` without the conditions on a task.
};

struct TaskResult {
  const Task* task = nullptr;
  Names outputs;        ///< Those that it read. Empty if there was no sample to score.
  std::string reading;  ///< How it read them.
  Tally tally;
  std::string budget;  ///< Empty if there is no condition on it.
  bool within_budget = true;
};

/// A sample that the report may show.
struct Example {
  int64_t sample = 0;
  double error = 0;  ///< Squared error over squared signal, of its worst output.
  Scored scored;
};

}  // namespace layerdiff
