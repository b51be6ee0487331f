// Pairing tensors by their values, where their names are of no help.
#pragma once

#include "diagnosis/align/anchors.h"
#include "diagnosis/measure/replay.h"

namespace layerdiff {

/// Further anchors, for tensors of `source` that `named` lacks. A tap of the target that stands for
/// nothing yet is proposed for the tensor that it is most like in the reference's run of `source`.
Anchors propose_by_values(const Graph& source, const Replayer& target, const Anchors& named);

/// Those of `taps` that are unlike their namesakes in the reference's run, and like another tensor,
/// each with that tensor.
NameMap misnamed_taps(const Replayer& target, const Names& taps);

}  // namespace layerdiff
