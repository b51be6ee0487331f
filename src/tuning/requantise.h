// Quantising a layer's weights anew, with more bits.
#pragma once

#include <utility>

#include "tensor/tensor.h"

namespace layerdiff {

/// Signed codes of 8 or 16 bits for a matrix, and a float32 scale for each row. A row's largest
/// magnitude gets the largest code, and 0 gets the code 0.
std::pair<Tensor, Tensor> quantised_rows(const Tensor& rows, int bits);

}  // namespace layerdiff
