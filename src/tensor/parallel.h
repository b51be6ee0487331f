#pragma once

#include <cstdint>
#include <functional>

namespace layerdiff {

/// LAYERDIFF_THREADS if it is set, or else the cores that this process may use.
int thread_count();

/// Runs task(0) ... task(count - 1), on several threads if that pays. `cost` is a task's rough
/// number of operations. Callers cut their work without regard to the number of threads, so
/// results never depend on it.
void parallel_for(int64_t count, int64_t cost, const std::function<void(int64_t)>& task);

}  // namespace layerdiff
