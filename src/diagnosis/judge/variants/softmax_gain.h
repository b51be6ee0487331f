// Quantised Softmax kernels that round their scale, and so give all values the same small gain.
#pragma once

#include "diagnosis/measure/replay.h"

namespace layerdiff {

/// The kernel multiplies by the whole part of 1 / step: 254 for the usual step, which is a little
/// over 1 / 255 in fp32.
double gain_by_whole_factor(double step);

/// The kernel has its result in 16 bits, and divides that by the whole part of the step. Measured
/// on the HTP emulator, where a step of 1 / 27492 makes each row sum to 1.19.
double gain_by_whole_divisor(double step);

/// The result of each quantised Softmax in the layer, times the gain for the step of its codes.
Alteration scaled_softmax(const Replayer& replayer, const Layer& layer, const Arithmetic& how,
                          double (*gain_of)(double step));

}  // namespace layerdiff
