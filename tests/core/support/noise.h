#pragma once

#include <random>

#include "tensor/tensor.h"

namespace layerdiff {

inline Tensor noise(const Shape& shape, unsigned seed, DType type = DType::float32) {
  std::mt19937 random(seed);
  std::normal_distribution<double> normal;
  std::vector<double> values(count_of(shape));
  for (double& value : values) value = normal(random);
  return Tensor::of(type, shape, values);
}

}  // namespace layerdiff
