// Putting a failed judgement into words.
#pragma once

#include <string>

#include "diagnosis/attribute/evidence.h"

namespace layerdiff {

inline constexpr const char* kNoTimeForCause = "not looked for: the time limit ran out";

/// The finding for a layer that failed its judgement: its kind and its summary. It has no place
/// yet.
Finding accusation(const Job& job, const Suspect& suspect);

/// Whether it is neither ignored nor known from an earlier sample, and so worth explaining.
bool is_news(const Evidence& evidence, const Suspect& suspect, FindingKind kind);

/// In words, where in the tensor the error sits.
std::string error_location(const Suspect& suspect);

Cause cause_of(const Finding& finding, const Suspect& suspect);

/// For a faulty kernel that stands for nothing in the user's model.
std::string doubt_about_stray(const std::string& tensor);

}  // namespace layerdiff
