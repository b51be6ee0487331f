// The last stage: what the others found, as a result.
#pragma once

#include "diagnosis/attribute/findings.h"
#include "diagnosis/judge/layers.h"
#include "diagnosis/result/result.h"

namespace layerdiff {

/// The result of one sample, ready to be merged into that of the samples before it. Its sample
/// numbers count from itself: 0, or -1 for a later step of the sample before.
Result result_of(const Job& job, const Sample& sample, const AlignedSample& aligned,
                 const LayerChecks& checks, const Findings& found);

/// The part of that which the outputs give.
Result result_of_outputs(const Job& job, const Sample& sample, const OutputChecks& outputs);

}  // namespace layerdiff
