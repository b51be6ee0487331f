#pragma once

#include "diagnosis/attribute/evidence.h"
#include "diagnosis/attribute/findings.h"

namespace layerdiff {

/// For outputs that would miss their budget even with the faults put right: the layers whose
/// rounding holds most of that error. Only a sample that is worse than all before it is searched.
Findings blame_precision_loss(const Evidence& evidence);

}  // namespace layerdiff
