// The layers inside If, Loop and Scan.
#pragma once

#include <optional>
#include <string>

#include "diagnosis/result/result.h"

namespace layerdiff {

/// The layer that holds `node`, or null.
const LayerResult* layer_holding(const Result& result, const std::string& node);

/// Adds `inner`, the result of one unrolled run of `node`, to the last sample of `outer`. A finding
/// inside the node replaces that of the node as a whole. Some layer must hold the node.
void add_inner_result(Result& outer, const std::string& node, Result inner,
                      std::optional<int64_t> step);

}  // namespace layerdiff
