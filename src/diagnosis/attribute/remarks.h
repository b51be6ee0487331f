// Harmless is not divergent, but a slight deviation is harmless only if the outputs say so.
#pragma once

#include "diagnosis/judge/layers.h"

namespace layerdiff {

/// Turns the remarks whose impact is not far inside the budget into defects.
LayerChecks weigh_remarks(const Budget& budget, LayerChecks checks);

}  // namespace layerdiff
