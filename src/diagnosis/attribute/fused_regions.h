#pragma once

#include "diagnosis/attribute/evidence.h"
#include "diagnosis/attribute/findings.h"

namespace layerdiff {

struct FusedBlame {
  Findings found;
  /// A fused region explains the outputs' error, even if it could not be named.
  bool at_fault = false;
};

/// Blames what is wrong only in the untapped run, which is the one that the user ships.
FusedBlame blame_fused_regions(const Evidence& evidence);

}  // namespace layerdiff
