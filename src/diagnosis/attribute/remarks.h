// Harmless is not divergent, but a slight deviation is harmless only if the outputs say so.
#pragma once

#include "diagnosis/judge/layers.h"

namespace layerdiff {

/// Turns the remarks whose impact is not far inside the budget into defects.
LayerChecks weigh_remarks(const Job& job, LayerChecks checks);

/// Turns the defects that lie only on padding into remarks, unless real tokens feel them.
LayerChecks excuse_padding(const Job& job, const Sample& sample, LayerChecks checks);

}  // namespace layerdiff
