#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "comparators/threshold.h"
#include "diagnosis/options.h"
#include "tasks/task.h"

namespace layerdiff {

using Conditions = std::vector<Threshold>;

/// With commas between them.
std::string show(const Conditions& conditions);

/// What the user asks of the outputs.
struct Budget {
  /// Throws InputError if it cannot be read.
  explicit Budget(const Options& options);

  /// As `Options::budget` has it, without needless spaces.
  [[nodiscard]] std::string text() const;
  /// Whether a task's score meets the budget. One of nothing does.
  [[nodiscard]] bool met_by(const Tally& tally) const;
  /// Whether good samples can make up for a bad one.
  [[nodiscard]] bool pools_samples() const;

  Conditions general;                         ///< For each output that has none of its own.
  std::map<std::string, Conditions> by_name;  ///< By the output.
  const Task* task = nullptr;
  Conditions on_task;
};

}  // namespace layerdiff
