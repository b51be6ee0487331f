#include "tensor/parallel.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <exception>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "tensor/error.h"
#include "tensor/interrupt.h"
#include "tensor/system.h"

namespace layerdiff {
namespace {

/// Waking a thread takes longer than many a loop, so a thread stays awake a little for the next.
template <class Condition>
void spin_until(Condition holds) {
  constexpr std::chrono::microseconds kLongest{300};
  const auto end = std::chrono::steady_clock::now() + kLongest;
  while (!holds() && std::chrono::steady_clock::now() < end) std::this_thread::yield();
}

/// The tasks of one call. A helper that comes too late finds none left, so nobody waits for it.
class Tasks {
 public:
  Tasks(int64_t count, int64_t cost, const std::function<void(int64_t)>& task)
      : count_(count), cost_(cost), task_(task) {}

  void work_as_helper() {
    // Once the loop has failed or been interrupted, a helper gives up even within a task.
    static thread_local const Tasks* helped = nullptr;
    helped = this;
    set_interrupt_check_of_this_thread([] {
      if (helped->failed_) throw GivenUp();
    });
    work([&] {
      if (!failed_.exchange(true)) helpers_failure_ = std::current_exception();
    });
  }

  /// Returns when all are done. The caller's own failure is the one that is thrown, since it may be
  /// an interrupt, which must not be lost behind an error that the core handles.
  void work_as_caller() {
    std::exception_ptr failure;
    const auto fail = [&] {
      failure = std::current_exception();
      failed_ = true;
    };
    work(fail);
    while (!wait_briefly()) {
      try {
        if (!failure) check_for_interrupt();
      } catch (...) {
        fail();
      }
    }
    // A helper may be the last to own this object, and must not be left to destroy an exception.
    const std::exception_ptr helpers_failure = std::exchange(helpers_failure_, nullptr);
    if (failure) std::rethrow_exception(failure);
    if (helpers_failure) std::rethrow_exception(helpers_failure);
  }

 private:
  struct GivenUp : std::exception {};

  template <class OnFailure>
  void work(OnFailure on_failure) {
    for (int64_t i = next_++; i < count_; i = next_++) {
      try {
        if (!failed_) {
          allow_interrupt(cost_);
          task_(i);
        }
      } catch (...) {
        on_failure();
      }
      if (++done_ == count_) {
        const std::scoped_lock lock(mutex_);
        finished_.notify_one();
      }
    }
  }

  /// Whether all are done.
  bool wait_briefly() {
    constexpr std::chrono::milliseconds kBetweenChecks{20};
    const auto is_finished = [&] { return done_ == count_; };
    spin_until(is_finished);
    if (is_finished()) return true;
    std::unique_lock lock(mutex_);
    return finished_.wait_for(lock, kBetweenChecks, is_finished);
  }

  int64_t count_;
  int64_t cost_;
  const std::function<void(int64_t)>& task_;
  std::atomic<int64_t> next_ = 0;
  std::atomic<int64_t> done_ = 0;
  std::atomic<bool> failed_ = false;
  std::exception_ptr helpers_failure_;
  std::mutex mutex_;
  std::condition_variable finished_;
};

/// Helper threads. They are never ended, so a pool is never destroyed.
class Pool {
 public:
  /// Threads do not survive fork(), so a child process gets a new pool.
  static Pool& of_this_process() {
    static std::atomic<Pool*> pool = nullptr;
    if (pool == nullptr || pool.load()->process_ != os::process_id()) pool = new Pool;
    return *pool;
  }

  void offer(std::shared_ptr<Tasks> tasks, int64_t helpers) {
    const std::scoped_lock lock(mutex_);
    try {
      for (; threads_ < helpers; ++threads_) std::thread(&Pool::help, this).detach();
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the others do the work.
    }
    tasks_ = std::move(tasks);
    wanted_ = helpers;
    for (int64_t i = 0; i < helpers; ++i) offered_.notify_one();
  }

 private:
  [[noreturn]] void help() {
    const auto is_wanted = [&] { return wanted_ > 0; };
    while (true) {
      spin_until(is_wanted);
      std::unique_lock lock(mutex_);
      offered_.wait(lock, is_wanted);
      --wanted_;
      const std::shared_ptr<Tasks> tasks = tasks_;
      lock.unlock();
      tasks->work_as_helper();
    }
  }

  int64_t process_ = os::process_id();
  std::mutex mutex_;
  std::condition_variable offered_;
  std::shared_ptr<Tasks> tasks_;
  std::atomic<int64_t> wanted_ = 0;
  int64_t threads_ = 0;
};

}  // namespace

int thread_count() {
  if (const char* setting = std::getenv("LAYERDIFF_THREADS")) {
    char* end = nullptr;
    const long count = std::strtol(setting, &end, 10);
    constexpr long kMostThreads = 1024;
    require(*end == '\0' && count >= 1 && count <= kMostThreads, "LAYERDIFF_THREADS is '", setting,
            "': set it to a whole number from 1 to ", kMostThreads);
    return static_cast<int>(count);
  }
  return os::usable_cores();
}

void parallel_for(int64_t count, int64_t cost, const std::function<void(int64_t)>& task) {
  constexpr double kCostOfAThread = 1 << 17;
  const double worthwhile = static_cast<double>(count) * static_cast<double>(cost) / kCostOfAThread;
  if (count < 2 || worthwhile < 2) {
    for (int64_t i = 0; i < count; ++i) {
      allow_interrupt(cost);
      task(i);
    }
    return;
  }

  const auto threads = static_cast<int64_t>(std::min<double>(thread_count(), worthwhile));
  const auto tasks = std::make_shared<Tasks>(count, cost, task);
  if (threads > 1) Pool::of_this_process().offer(tasks, std::min(threads, count) - 1);
  tasks->work_as_caller();
}

}  // namespace layerdiff
