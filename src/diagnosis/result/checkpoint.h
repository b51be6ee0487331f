// A diagnosis as bytes, so that it can be resumed, and its samples shared among processes.
#pragma once

#include <string>

#include "diagnosis/result/state.h"

namespace layerdiff {

std::string to_bytes(const State& state);
/// Throws InputError if they are damaged. The result has only what samples add to it, so merge it
/// into an initial state.
State state_from_bytes(const std::string& bytes);

/// The part of a state on which the diagnosis of further samples depends.
State briefing_of(const State& state);
/// A state that started from a briefing, without the findings that it was told of.
State news_of(State state);

}  // namespace layerdiff
