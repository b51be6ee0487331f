#pragma once

#include <map>
#include <string>

#include "diagnosis/acquire/padding.h"

namespace layerdiff {

/// The reference's run of one sample, kept whole so that several targets can share it.
struct ReferenceRun {
  ReferenceRun(const Interpreter& interpreter, const Graph& graph, const TensorMap& inputs);

  /// Empty if the reference lacks an operator, since it then goes on from each target's own result.
  std::map<std::string, Value> values;
  Padding padding;
};

}  // namespace layerdiff
