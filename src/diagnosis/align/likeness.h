// Where values must decide which of the model's tensors a tap holds.
#pragma once

#include "diagnosis/align/anchors.h"
#include "diagnosis/measure/replay.h"

namespace layerdiff {

/// Further anchors, for tensors of `source` that `named` lacks, among the taps of the target that
/// stand for nothing yet.
Anchors propose_by_values(const Graph& source, const Replayer& target, const Anchors& named);

/// Those of `taps` that are unlike their namesakes in the reference's run, and like another tensor,
/// each with that tensor.
NameMap misnamed_taps(const Replayer& target, const Names& taps);

}  // namespace layerdiff
