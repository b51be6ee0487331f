// Putting a layer's share of the output error into words.
#pragma once

#include "diagnosis/attribute/evidence.h"
#include "diagnosis/attribute/impact.h"

namespace layerdiff {

/// The finding for a layer that passed its judgement and still harms the outputs, whose whole
/// squared error is `total`. It is a loss of precision, unless the format cannot explain it.
Finding accuse_loss(const LayerChecks& checks, const Impacts::Share& heavy, double total);

}  // namespace layerdiff
