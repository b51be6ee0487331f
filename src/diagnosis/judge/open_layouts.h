// Taps whose layout decides which of two layers is to blame.
#pragma once

#include "diagnosis/judge/layers.h"

namespace layerdiff {

/// The taps that fit their own layer as they lie, and a faulty layer below if read as channel-last.
///
/// If the target does hold tensors channel-last, either layer may have transposed it, and the
/// values cannot tell which. Without the tap, the two are one layer, and one finding holds both.
NameSet taps_with_two_readings(const LayerChecks& checks);

}  // namespace layerdiff
