// A runtime can compute a fused kernel beside the parts that were tapped. The taps then come from a
// second copy of those parts, which the kernel never read.
#pragma once

#include <optional>
#include <vector>

#include "diagnosis/judge/variants/attempt.h"

namespace layerdiff {

/// The kernels that could end where `layer` does, from the smallest. Each swallows one more tap.
std::vector<Layer> enclosing_layers(const Replayer& replayer, const Layer& layer);

std::optional<Fit> as_one_kernel(const Attempt& attempt);

/// The other way round: the layer's own tap is wrong, and the layers that read the tensor got the
/// right values. Then the fault is one of the tapped copy, and not of the model as it ships.
std::optional<Fit> as_false_tap(const Attempt& attempt);

}  // namespace layerdiff
