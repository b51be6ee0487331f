#pragma once

#include "diagnosis/attribute/evidence.h"
#include "diagnosis/attribute/findings.h"

namespace layerdiff {

/// For outputs that miss their budget although nothing is at fault: the layers whose rounding
/// holds most of the error. Only a sample that is worse than all before it is searched.
Findings blame_precision_loss(const Evidence& evidence);

}  // namespace layerdiff
