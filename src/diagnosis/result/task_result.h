// A task's score over all samples, and the samples on which it is worst.
#pragma once

#include "diagnosis/budget.h"
#include "diagnosis/result/result.h"

namespace layerdiff {

/// How many samples a report shows. Chosen.
inline constexpr size_t kMostExamples = 4;

/// Adds the scores and the examples of `later`, whose samples follow those of `result`.
void merge_task(Result& result, const Result& later);

/// A sample that misses the task's budget by itself is searched for a loss of precision, but that
/// budget is on all samples together. If they meet it, such findings are withdrawn.
Result with_task_settled(Result result, const Budget& budget);

}  // namespace layerdiff
