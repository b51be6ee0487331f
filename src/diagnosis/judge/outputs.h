// The model's outputs against their budget.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "diagnosis/judge/layer_meter.h"
#include "diagnosis/judge/output_judge.h"
#include "diagnosis/judge/output_result.h"
#include "diagnosis/judge/target_run.h"

namespace layerdiff {

/// The doubt of a run that was cut short.
inline constexpr const char* kNotAllJudged =
    "the time limit ran out before every layer of every sample was judged";

/// One output in its three runs.
struct OutputValues {
  Value exact;
  Tensor tapped;
  Tensor shipped;  ///< From the untapped run, if that can be compared. Otherwise the tapped one.
  bool is_untapped = false;
};

struct OutputChecks {
  std::vector<OutputResult> results;           ///< For all the outputs that matter.
  std::map<std::string, OutputValues> values;  ///< For those that both sides have.
  std::vector<Agreement> steps;  ///< Up to this step of a decoder; only the last is filled.
  Names notes;
  Names doubts;
  std::shared_ptr<const OutputJudge> judge;
  Example example;

  [[nodiscard]] bool within_budget() const;
  [[nodiscard]] TensorMap tapped() const;
  [[nodiscard]] TensorMap shipped() const;
  /// Those that miss the budget in the tapped run.
  [[nodiscard]] NameSet missed_when_tapped() const;
};

/// `layers` are all that `meter` has measured.
OutputChecks judge_outputs(const Job& job, const Sample& sample, const std::string& precision,
                           const TargetRun& target, const std::vector<LayerResult>& layers,
                           LayerMeter& meter);

/// For a sample that has only an untapped run. Nothing if either side lacks an output.
std::optional<OutputChecks> judge_untapped_outputs(const Job& job, const Sample& sample,
                                                   const std::string& precision);

}  // namespace layerdiff
