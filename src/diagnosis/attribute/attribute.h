// The third stage: which layers are to blame, for what, and how much it matters.
#pragma once

#include "diagnosis/attribute/evidence.h"
#include "diagnosis/attribute/findings.h"

namespace layerdiff {

Findings attribute(const Evidence& evidence);

}  // namespace layerdiff
