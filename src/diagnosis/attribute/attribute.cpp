#include "diagnosis/attribute/attribute.h"

#include "diagnosis/attribute/faults.h"
#include "diagnosis/attribute/fused_regions.h"
#include "diagnosis/attribute/precision_loss.h"
#include "diagnosis/attribute/thresholds.h"

namespace layerdiff {

Findings attribute(const Evidence& evidence) {
  const Job& job = evidence.job;
  Findings found = blame_faults(evidence);
  const FusedBlame fused = blame_fused_regions(evidence);
  found.append(fused.found);

  const bool unexplained =
      !evidence.checks.outputs.within_budget() && !evidence.has_fault() && !fused.at_fault;
  // The framework that a graph was exported from is not a target whose format could be changed.
  if (unexplained && !job.options.target_is_source) found.append(blame_precision_loss(evidence));

  if (!job.thresholds.empty()) {
    found.append(blame_thresholds(
        found.applied_to(evidence.checks.layers), job.options.comparators, job.thresholds,
        [&](size_t layer) { return evidence.checks.cuts[layer].inputs; }));
  }
  return found;
}

}  // namespace layerdiff
