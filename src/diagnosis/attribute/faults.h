#pragma once

#include "diagnosis/attribute/evidence.h"
#include "diagnosis/attribute/findings.h"

namespace layerdiff {

/// A finding for each wrong input, kernel and conversion that the judging found, with its cause
/// and its impact.
Findings blame_faults(const Evidence& evidence);

}  // namespace layerdiff
