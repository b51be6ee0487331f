#pragma once

#include "diagnosis/attribute/evidence.h"
#include "diagnosis/attribute/findings.h"

namespace layerdiff {

/// Blames what is wrong only in the untapped run, which is the one that the user ships.
Findings blame_fused_regions(const Evidence& evidence);

}  // namespace layerdiff
