// Trying a remedy on a live target.
#pragma once

#include <optional>
#include <utility>

#include "diagnosis/acquire/probe.h"
#include "diagnosis/judge/output_judge.h"

namespace layerdiff {

/// The scores are those of the worst output.
struct RemedyTrial {
  double sqnr_db_before = 0;
  double sqnr_db_after = 0;
  bool cured = false;   ///< Every output now meets the budget.
  bool helped = false;  ///< It cured, or removed a real part of the error.
};

/// Holds untapped runs of one sample against the reference's outputs.
class RemedyJudge {
 public:
  explicit RemedyJudge(OutputJudge judge) : judge_(std::move(judge)) {}

  /// Nothing if the run does not have each output in the reference's terms.
  [[nodiscard]] std::optional<bool> within_budget(const Recording& run) const;
  [[nodiscard]] RemedyTrial judge(const Recording& before, const Recording& after) const;

 private:
  [[nodiscard]] std::optional<TensorMap> outputs_of(const Recording& run) const;
  [[nodiscard]] double worst_sqnr_db(const Recording& run) const;

  OutputJudge judge_;
};

/// For a model that the target fails on: the fewest passes without which it runs. Empty if there
/// are none.
Names passes_that_fail(Probe& probe);

}  // namespace layerdiff
