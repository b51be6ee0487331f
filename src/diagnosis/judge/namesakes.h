// Names propose, values decide: a dump may hold another tensor than its name says. Fused kernels
// keep the name of their first node, and two exports number their tensors differently.
#pragma once

#include "diagnosis/judge/layers.h"

namespace layerdiff {

struct JudgedSample {
  AlignedSample aligned;
  LayerChecks checks;
};

/// Judges the sample. If failing taps of a dump hold other tensors of the model, and fewer layers
/// fail once they are read as those, that is how it is judged. A tap whose unknown layout decides
/// the blame is left out.
JudgedSample judge_by_values(const Job& job, const Sample& sample, const AlignedSample& by_name);

}  // namespace layerdiff
