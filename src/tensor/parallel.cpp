#include "tensor/parallel.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "tensor/error.h"

#ifdef __linux__
#include <sched.h>
#endif

namespace layerdiff {

int thread_count() {
  if (const char* setting = std::getenv("LAYERDIFF_THREADS")) {
    char* end = nullptr;
    const long count = std::strtol(setting, &end, 10);
    constexpr long kMostThreads = 1024;
    require(*end == '\0' && count >= 1 && count <= kMostThreads, "LAYERDIFF_THREADS is '", setting,
            "': set it to a whole number from 1 to ", kMostThreads);
    return static_cast<int>(count);
  }
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

// Threads live for one call. A pool would save some microseconds, but would not survive fork().
void parallel_for(int64_t count, int64_t cost, const std::function<void(int64_t)>& task) {
  constexpr double kCostOfAThread = 1 << 20;
  const double worthwhile = static_cast<double>(count) * static_cast<double>(cost) / kCostOfAThread;
  if (count < 2 || worthwhile < 2) {
    for (int64_t i = 0; i < count; ++i) task(i);
    return;
  }

  std::atomic<int64_t> next = 0;
  std::exception_ptr failure;
  std::once_flag failed;
  const auto work = [&] {
    try {
      for (int64_t i = next++; i < count; i = next++) task(i);
    } catch (...) {
      std::call_once(failed, [&] { failure = std::current_exception(); });
      next = count;
    }
  };
  const auto threads = static_cast<int64_t>(std::min<double>(thread_count(), worthwhile));
  std::vector<std::thread> helpers;
  for (int64_t i = 1; i < std::min(threads, count); ++i) {
    try {
      helpers.emplace_back(work);
    } catch (const std::system_error&) {
      break;  // The threads that did start share the work.
    }
  }
  work();
  for (std::thread& helper : helpers) helper.join();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace layerdiff
