// How long work is stopped from outside, as by Ctrl-C.
//
// Reading or writing a tensor, a matrix product and a parallel loop all call `allow_interrupt`, so
// most code need not. A loop that can run for long without any of them must call it itself.
#pragma once

#include <cstdint>

namespace layerdiff {

/// Throws to stop the work. What it throws must be none of the errors of error.h, which the core
/// handles. Any other exception reaches the core's caller.
using InterruptCheck = void (*)();

/// Each thread that calls the core runs `check` often while it computes. Null: none.
void set_interrupt_check(InterruptCheck check);
/// This thread runs `check` in place of that one.
void set_interrupt_check_of_this_thread(InterruptCheck check);

/// Runs the check, if enough has been done since the last. `work` is a rough number of operations.
void allow_interrupt(int64_t work);
/// Runs it at once.
void check_for_interrupt();

}  // namespace layerdiff
