// Suspect the set-up before the backend: a dump may be from other inputs, or in another order.
#pragma once

#include "diagnosis/attribute/evidence.h"
#include "diagnosis/attribute/findings.h"

namespace layerdiff {

/// If exchanging inputs puts every layer right, blames those inputs. Otherwise, if the only faulty
/// layers are all those that read an input which the dump does not hold, and no known fault
/// explains them, blames that input in their place.
Findings suspect_other_inputs(const Evidence& evidence, Findings faults);

}  // namespace layerdiff
