#include "diagnosis/pipeline.h"

#include <utility>

#include "diagnosis/align/align.h"
#include "diagnosis/attribute/attribute.h"
#include "diagnosis/attribute/remarks.h"
#include "diagnosis/judge/namesakes.h"
#include "diagnosis/result/sample_result.h"

namespace layerdiff {

// acquire/ has made the sample. No stage changes what it is given, and only this file writes
// to the state.
void diagnose_sample(const Job& job, const Sample& sample, State& state) {
  const bool is_first_sample = !state.precision.settled;

  // Which recorded tensor is which, and in what format.
  const AlignedSample by_name = align(job, sample, state.precision);
  state.settle(by_name.precision);

  // Each layer against its allowance, and each output against its budget. A slight deviation stays
  // a remark unless the outputs feel it, and so does one on padding.
  auto [aligned, judged] = judge_by_values(job, sample, by_name);
  const LayerChecks checks = excuse_padding(job, sample, weigh_remarks(job, std::move(judged)));

  // Which layers are to blame, why, and how much it matters. This may run a live target again.
  const Findings found = attribute({.job = job,
                                    .sample = sample,
                                    .aligned = aligned,
                                    .checks = checks,
                                    .earlier_findings = state.result.findings,
                                    .worst_searched = state.worst_searched,
                                    .is_first_sample = is_first_sample});

  state.add(result_of(job, sample, aligned, checks, found), found.searched_error);
  if (job.options.screen) state.screening.learn(checks.outputs.results);
}

bool screen_sample(const Job& job, const Sample& sample, State& state) {
  if (!state.screening.is_ready()) return false;
  const std::optional<OutputChecks> outputs =
      judge_untapped_outputs(job, sample, state.precision.name);
  if (!outputs) return false;
  for (const OutputResult& output : outputs->results) {
    // The sources of a missed budget are looked for on the sample that misses it most.
    const bool is_worst_miss =
        !output.within_budget && output.worst_error * output.worst_error > state.worst_searched;
    if (is_worst_miss || !state.screening.is_usual(output)) return false;
  }
  Result result = result_of_outputs(job, sample, *outputs);
  result.screened = 1;
  state.add(result, std::nullopt);
  return true;
}

}  // namespace layerdiff
