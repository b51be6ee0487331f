#include "diagnosis/pipeline.h"

#include <utility>

#include "diagnosis/align/align.h"
#include "diagnosis/attribute/attribute.h"
#include "diagnosis/attribute/remarks.h"
#include "diagnosis/judge/namesakes.h"
#include "diagnosis/result/sample_result.h"

namespace layerdiff {

// acquire/ has made the sample. No stage changes what it is given, and only this function writes
// to the state.
void diagnose_sample(const Job& job, const Sample& sample, State& state) {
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
                                    .worst_searched = state.worst_searched});

  state.add(result_of(job, sample, aligned, checks, found), found.searched_error);
}

}  // namespace layerdiff
