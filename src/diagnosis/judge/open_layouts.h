// Taps whose layout decides which of two layers is to blame.
#pragma once

#include "diagnosis/judge/layers.h"

namespace layerdiff {

/// Whether any tap was found to be channel-last.
bool holds_any_channel_last(const LayerChecks& checks);

/// The taps, of those that may be channel-last, whose other reading would put a faulty layer right.
///
/// One reading blames the layer that makes such a tap, and the other the layer that reads it.
/// Either may have transposed it. Without the tap the two are one layer, so one finding holds both.
NameSet taps_with_two_readings(const LayerChecks& checks);

}  // namespace layerdiff
