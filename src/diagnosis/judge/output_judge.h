// The one place that says whether a run's outputs are good enough.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "diagnosis/acquire/padding.h"
#include "diagnosis/job.h"

namespace layerdiff {

using Outputs = std::map<std::string, Value>;

/// Holds other runs of one sample against the reference's: on the outputs that matter, without
/// their padding, each by its own conditions, and together by the task's.
class OutputJudge {
 public:
  /// `exact` has the outputs that can be compared, and `precision` gives the default budget. Throws
  /// InputError if the task fits none of the model's.
  OutputJudge(const Job& job, const std::string& precision, const TensorMap& inputs, Outputs exact,
              Padding padding);

  [[nodiscard]] const Outputs& exact() const { return exact_; }
  [[nodiscard]] const Budget& budget() const { return budget_; }
  [[nodiscard]] const Padding& padding() const { return padding_; }
  /// How the task reads this sample. It has no outputs without a task.
  [[nodiscard]] const Reading& reading() const { return reading_; }
  /// Whether the budget has a condition on the task, and the task reads this output.
  [[nodiscard]] bool serves_task(const std::string& name) const;
  /// Those on the output's own numbers. One that serves the task has no default.
  [[nodiscard]] Conditions conditions_of(const std::string& name) const;

  [[nodiscard]] Comparison compare(const std::string& name, const Value& ours,
                                   const Tensor& theirs) const;
  /// Squared error over squared signal.
  [[nodiscard]] double error_of(const std::string& name, const Value& ours,
                                const Tensor& theirs) const;
  /// The largest among the outputs that both have.
  [[nodiscard]] double worst_error(const Outputs& ours, const TensorMap& run) const;
  /// By the conditions on its numbers. A NaN or an Inf of the target's own meets no budget.
  [[nodiscard]] bool meets(const std::string& name, const Value& ours, const Tensor& theirs) const;
  /// The same, but with the default in place of a task. A task's score jumps with any error, and
  /// so cannot tell whether a deviation is slight.
  [[nodiscard]] bool is_close(const std::string& name, const Value& ours,
                              const Tensor& theirs) const;
  /// Nothing without a task, or if the run lacks one of its outputs.
  [[nodiscard]] std::optional<Scored> score(const TensorMap& run) const;
  /// The outputs that miss the budget, among those that both have.
  [[nodiscard]] NameSet missed(const Outputs& ours, const TensorMap& run) const;

 private:
  [[nodiscard]] Conditions stated_for(const std::string& name) const;
  [[nodiscard]] bool met_by(const Conditions& conditions, const Comparison& error) const;

  Comparators comparators_;
  Budget budget_;
  Threshold default_;
  Outputs exact_;
  Padding padding_;
  Reading reading_;
};

/// For runs outside a diagnosis. `expected` are the reference's outputs.
OutputJudge judge_of(const Job& job, const std::string& precision, const TensorMap& inputs,
                     const TensorMap& expected, Padding padding);

}  // namespace layerdiff
