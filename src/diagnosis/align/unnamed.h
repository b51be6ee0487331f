// Taps of a file that has lost the names of its tensors.
#pragma once

#include <string_view>

#include "diagnosis/acquire/sample.h"
#include "diagnosis/acquire/taps.h"
#include "diagnosis/job.h"

namespace layerdiff {

/// How the name of such a tap starts. The rest must sort in the order of execution.
inline constexpr std::string_view kUnnamed = "unnamed:";

/// The named taps, and those of `unnamed` that values could pair with a tensor of the graph.
/// `named` maps the graph's names to the recorded ones.
Taps with_unnamed_taps(const Job& job, const Sample& sample, NameMap named, Names unnamed);

}  // namespace layerdiff
