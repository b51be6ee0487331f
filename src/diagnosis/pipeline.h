#pragma once

#include "diagnosis/acquire/sample.h"
#include "diagnosis/job.h"
#include "diagnosis/result/state.h"

namespace layerdiff {

/// Takes one sample through the stages, and adds what they find to `state`.
void diagnose_sample(const Job& job, const Sample& sample, State& state);

/// Adds a sample by its untapped run alone, if the error of that is usual. Otherwise it returns
/// false, and the sample needs its taps.
bool screen_sample(const Job& job, const Sample& sample, State& state);

}  // namespace layerdiff
