// Findings by plain thresholds on the total error, which need no model.
#pragma once

#include <functional>
#include <vector>

#include "comparators/threshold.h"
#include "diagnosis/attribute/findings.h"

namespace layerdiff {

/// Marks the layers that fail a threshold, and makes findings of those where the failure starts.
/// `inputs_of` gives the tensors that a layer reads. Those in `exact` must be equal too.
Findings blame_thresholds(const std::vector<LayerResult>& layers, const Comparators& comparators,
                          const std::vector<Threshold>& thresholds,
                          const std::function<Names(size_t layer)>& inputs_of,
                          const NameSet& exact = {});

}  // namespace layerdiff
