// An output of another length, and the layer that decided it.
#pragma once

#include "diagnosis/attribute/evidence.h"
#include "diagnosis/attribute/findings.h"

namespace layerdiff {

/// Names the layer that turned an inherited error into another count, such as a Round of durations.
/// `earlier` is what the other searches found: if that explains it, the layer only gets a note.
Findings blame_length(const Evidence& evidence, const Findings& earlier);

}  // namespace layerdiff
