// Products of floats with quantised weights. ONNX Runtime and OpenVINO round each block of the
// floats to int8 by default, so that they can use an integer kernel.
#pragma once

#include "diagnosis/judge/variants/variants.h"

namespace layerdiff {

Variants weight_only_variants();

}  // namespace layerdiff
