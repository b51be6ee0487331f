// Constants that a converter changed without need.
#pragma once

#include <string>

#include "graph/cut.h"

namespace layerdiff {

/// A sentence on a float constant of `layer` that differs from its namesake in `stretch`,
/// although the namesake's type could hold it. Empty if there is none.
std::string changed_constant(const Graph& source, const Layer& layer, const Graph& target,
                             const Layer& stretch);

/// Whether the layer's large constants are all negative, and its result goes only into Softmax.
bool is_mask(const Graph& graph, const Layer& layer);

}  // namespace layerdiff
