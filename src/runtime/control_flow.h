#pragma once

#include "runtime/interpreter.h"

namespace layerdiff {

/// If, Loop or Scan. Each of the node's graphs takes its own inputs and then the outer tensors that
/// the node captures, which are the node's last inputs.
Values run_control_flow(const Interpreter& interpreter, const Node& node, const Values& inputs,
                        const Arithmetic& arithmetic);

}  // namespace layerdiff
