// The number format of a run as a whole, and the output error that it justifies.
#pragma once

#include <string>

#include "graph/graph.h"
#include "tensor/format.h"

namespace layerdiff {

/// The narrowest of fp16 and bf16 among a graph's inputs, constants and casts, or null.
const Format* narrowest_float(const Graph& graph);

/// "fp32", "fp16", "int8" and so on: the coarsest format in the graph that the target runs.
/// Quantised weights count only if it was `converted`; otherwise the reference has them too.
std::string precision_of(const Graph& executed, const Format* storage, bool converted);

/// The default budget, as a condition. Throws for an unknown precision.
std::string default_budget(const std::string& precision);

}  // namespace layerdiff
