// The model's outputs against their budget.
#pragma once

#include <map>
#include <vector>

#include "diagnosis/align/budget.h"
#include "diagnosis/judge/layer_meter.h"
#include "diagnosis/judge/output_result.h"
#include "diagnosis/judge/target_run.h"

namespace layerdiff {

/// One output in its three runs.
struct OutputValues {
  Value exact;
  Tensor tapped;
  Tensor shipped;  ///< From the untapped run, if that can be compared. Otherwise the tapped one.
  bool is_untapped = false;
};

struct OutputChecks {
  std::vector<OutputResult> results;           ///< For all of the graph's outputs.
  std::map<std::string, OutputValues> values;  ///< For those that both sides have.
  std::vector<Agreement> steps;  ///< Up to this step of a decoder; only the last is filled.
  Names notes;
  Names doubts;

  [[nodiscard]] bool within_budget() const;
};

/// `layers` are all that `meter` has measured.
OutputChecks judge_outputs(const Graph& graph, const Sample& sample, const Budget& budget,
                           const TargetRun& target, const std::vector<LayerResult>& layers,
                           LayerMeter& meter);

}  // namespace layerdiff
