#pragma once

#include "diagnosis/measure/replay.h"

namespace layerdiff {

/// The HTP's multiplier arrays take signed weights. A channel whose codes, less the zero point, do
/// not fit in int8 is scaled down and rounded again. Returns those of the layer's weights that
/// change.
Alteration symmetric_weights(const Replayer& replayer, const Layer& layer, const Arithmetic& how);

}  // namespace layerdiff
