#pragma once

#include <string>

#include "tensor/tensor.h"

namespace layerdiff {

/// How the outputs of one variant of a model came out.
struct Trial {
  double error = 0;  ///< Squared error over squared signal, of the worst output.
  bool within_budget = true;
  bool with_margin = true;  ///< Still so with twice the squared error, as other samples may bring.

  void merge(const Trial& other);
};

Trial try_outputs(const TensorMap& expected, const TensorMap& actual, const std::string& budget);

}  // namespace layerdiff
