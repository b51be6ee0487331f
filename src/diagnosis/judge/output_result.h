// What is reported of one output of the user's model.
#pragma once

#include <optional>
#include <string>

#include "comparators/agreement.h"
#include "comparators/comparator.h"

namespace layerdiff {

struct OutputResult {
  std::string name;
  std::optional<Comparison> error;  ///< Absent if either side lacks the output.
  bool within_budget = true;        ///< On every sample.
  Agreement agreement;              ///< Without rows unless the output holds scores of classes.
  double worst_error = 0;           ///< The relative L2 error of `worst_sample`.
  int64_t worst_sample = 0;
  Shape reference_shape;  ///< These two are set only if they differ, on the first such sample.
  Shape target_shape;
};

}  // namespace layerdiff
