#include "diagnosis/attribute/attribute.h"

#include "diagnosis/attribute/announcement.h"
#include "diagnosis/attribute/faults.h"
#include "diagnosis/attribute/fused_regions.h"
#include "diagnosis/attribute/length.h"
#include "diagnosis/attribute/other_inputs.h"
#include "diagnosis/attribute/precision_loss.h"
#include "diagnosis/attribute/ruin.h"
#include "diagnosis/attribute/thresholds.h"

namespace layerdiff {
namespace {

Findings blame_fusions_in_time(const Evidence& evidence) {
  try {
    return blame_fused_regions(evidence);
  } catch (const OutOfTime&) {
    return {.doubts = {cut_short("the fused regions were searched")}};
  }
}

void add_losses_in_time(const Evidence& evidence, Findings& found) {
  try {
    found.append(blame_precision_loss(evidence));
    found.append(blame_ruinous_overflow(evidence, found));
  } catch (const OutOfTime&) {
    found.doubts.push_back(cut_short("the losses of precision were looked for"));
  }
  found.append(blame_length(evidence, found));
}

}  // namespace

Findings attribute(const Evidence& evidence) {
  const Job& job = evidence.job;
  announce_faults(evidence);
  Findings found = suspect_other_inputs(evidence, blame_faults(evidence));
  announce(job, found);
  const bool input_is_wrong =
      evidence.has_input_fault() ||
      std::ranges::count(found.findings, FindingKind::input, &Finding::kind) > 0;
  found.append(blame_fusions_in_time(evidence));
  announce(job, found);

  // A wrong input's error hides every other. And the framework that a graph was exported from is
  // not a target whose format could be changed.
  if (!input_is_wrong && !job.options.target_is_source) add_losses_in_time(evidence, found);

  if (!job.thresholds.empty()) {
    found.append(blame_thresholds(
        found.applied_to(evidence.checks.layers), job.options.comparators, job.thresholds,
        [&](size_t layer) { return evidence.checks.cuts[layer].inputs; }));
  }
  announce(job, found);
  return found;
}

}  // namespace layerdiff
