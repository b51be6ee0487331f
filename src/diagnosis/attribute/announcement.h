// Telling of a finding before the slow search for its cause and its impact.
#pragma once

#include "diagnosis/attribute/evidence.h"
#include "diagnosis/attribute/findings.h"

namespace layerdiff {

/// The layers that the judging has shown to be faulty.
void announce_faults(const Evidence& evidence);
void announce(const Job& job, const Findings& found);

}  // namespace layerdiff
