// Whether tapping changed what the target computes.
#pragma once

#include "diagnosis/attribute/evidence.h"

namespace layerdiff {

struct UntappedRun {
  bool differs = false;  ///< From the tapped run, by more than rounding or chance explain.
  Names notes;
  Names doubts;
};

/// For a live target. It runs once more without taps, to see whether it repeats itself.
UntappedRun compare_untapped_run(const Evidence& evidence);

/// Whether the outputs miss the budget as they are shipped, and meet it when all is tapped.
bool only_untapped_fails(const Evidence& evidence);

}  // namespace layerdiff
