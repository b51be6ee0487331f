#pragma once

#include <memory>
#include <string>

#include "diagnosis/judge/output_judge.h"

namespace layerdiff {

/// How the outputs of one variant of a model came out, on one or more samples.
struct Trial {
  double error = 0;  ///< Squared error over squared signal, of the worst output.
  bool within_budget = true;
  bool with_margin = true;  ///< Still so with twice the squared error, as other samples may bring.

  /// A budget on a task is on all samples together, so merging judges it anew.
  struct Standing {
    bool but_for_task = true;
    Tally tally;
  };
  std::shared_ptr<const Budget> budget;  ///< Null without a task.
  Standing plain;
  Standing with_more_error;

  void merge(const Trial& other);
};

Trial try_outputs(const OutputJudge& judge, const TensorMap& actual);

/// Whether `actual` has each of the `expected` tensors, and meets the condition on it.
bool all_meet(const TensorMap& expected, const TensorMap& actual, const std::string& condition);

}  // namespace layerdiff
