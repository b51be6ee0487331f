// Comparing many tensors with each other, by a few elements of each.
#pragma once

#include <optional>
#include <vector>

#include "tensor/tensor.h"

namespace layerdiff {

/// Tensors are alike below this distance. It is 20 dB, which a quantised model's outputs must reach
/// too.
inline constexpr double kAlike = 0.01;

/// A few elements of a tensor, from places that depend on its size alone.
using Sketch = std::vector<double>;

/// Nothing for a tensor that many others could be like: codes, a mask, few elements, or equal ones.
std::optional<Sketch> sketch_of(const Tensor& tensor);

/// The squared error over the squared norm, leaving out what both have masked. It is infinite if
/// the two cannot be compared.
double distance(const Sketch& ours, const Sketch& theirs);
double distance(const Tensor& ours, const Tensor& theirs);

}  // namespace layerdiff
