#include "diagnosis/attribute/attribute.h"

#include "diagnosis/attribute/faults.h"
#include "diagnosis/attribute/fused_regions.h"
#include "diagnosis/attribute/length.h"
#include "diagnosis/attribute/other_inputs.h"
#include "diagnosis/attribute/precision_loss.h"
#include "diagnosis/attribute/ruin.h"
#include "diagnosis/attribute/thresholds.h"

namespace layerdiff {

Findings attribute(const Evidence& evidence) {
  const Job& job = evidence.job;
  Findings found = suspect_other_inputs(evidence, blame_faults(evidence));
  const bool input_is_wrong =
      evidence.has_input_fault() ||
      std::ranges::count(found.findings, FindingKind::input, &Finding::kind) > 0;
  found.append(blame_fused_regions(evidence));

  // A wrong input's error hides every other. And the framework that a graph was exported from is
  // not a target whose format could be changed.
  if (!input_is_wrong && !job.options.target_is_source) {
    found.append(blame_precision_loss(evidence));
    found.append(blame_ruinous_overflow(evidence, found));
    found.append(blame_length(evidence, found));
  }

  if (!job.thresholds.empty()) {
    found.append(blame_thresholds(
        found.applied_to(evidence.checks.layers), job.options.comparators, job.thresholds,
        [&](size_t layer) { return evidence.checks.cuts[layer].inputs; }));
  }
  return found;
}

}  // namespace layerdiff
