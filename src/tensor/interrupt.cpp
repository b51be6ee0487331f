#include "tensor/interrupt.h"

#include <atomic>

namespace layerdiff {
namespace {

std::atomic<InterruptCheck> check_of_process = nullptr;
thread_local InterruptCheck check_of_thread = nullptr;
thread_local int64_t work_since_check = 0;

}  // namespace

void set_interrupt_check(InterruptCheck check) { check_of_process = check; }

void set_interrupt_check_of_this_thread(InterruptCheck check) { check_of_thread = check; }

void allow_interrupt(int64_t work) {
  // Chosen. Python's check costs as much as a hundred operations.
  constexpr int64_t kWorkBetweenChecks = 1 << 15;
  work_since_check += work;
  if (work_since_check >= kWorkBetweenChecks) check_for_interrupt();
}

void check_for_interrupt() {
  work_since_check = 0;
  const InterruptCheck check =
      check_of_thread != nullptr ? check_of_thread : check_of_process.load();
  if (check != nullptr) check();
}

}  // namespace layerdiff
