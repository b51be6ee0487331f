#include "tensor/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <list>
#include <mutex>

namespace layerdiff {
namespace {

constexpr size_t kSmallestKept = size_t{1} << 16;
constexpr size_t kMostKept = size_t{128} << 20;

/// Huge pages take a 500th of the faults.
std::byte* fresh(size_t bytes) {
  constexpr size_t kHugePage = size_t{2} << 20;
  // The system would promise more, and then kill the process that uses it.
  static const size_t most = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 2;
  if (bytes > most) return nullptr;
  if (bytes < kHugePage) return static_cast<std::byte*>(std::malloc(std::max<size_t>(bytes, 1)));
  void* memory = nullptr;
  if (posix_memalign(&memory, kHugePage, bytes) != 0) return nullptr;
#ifdef MADV_HUGEPAGE
  madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return static_cast<std::byte*>(memory);
}

class Spares {
 public:
  std::byte* take(size_t bytes) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(blocks_, bytes, &Spare::bytes);
    if (found == blocks_.end()) return nullptr;
    std::byte* memory = found->memory;
    blocks_.erase(found);
    held_ -= bytes;
    return memory;
  }

  void give(std::byte* memory, size_t bytes) {
    const std::scoped_lock lock(mutex_);
    blocks_.push_front({memory, bytes});
    for (held_ += bytes; held_ > kMostKept; blocks_.pop_back()) {
      held_ -= blocks_.back().bytes;
      std::free(blocks_.back().memory);
    }
  }

 private:
  struct Spare {
    std::byte* memory;
    size_t bytes;
  };

  std::mutex mutex_;
  std::list<Spare> blocks_;
  size_t held_ = 0;
};

}  // namespace

std::shared_ptr<std::byte> allocate(size_t bytes) {
  static Spares& spares = *new Spares;  // Never destroyed: tensors may outlive static objects.
  const bool kept = bytes >= kSmallestKept && bytes <= kMostKept;
  std::byte* memory = kept ? spares.take(bytes) : nullptr;
  if (memory == nullptr) memory = fresh(bytes);
  if (memory == nullptr) return nullptr;
  return {memory, [=](std::byte* block) { kept ? spares.give(block, bytes) : std::free(block); }};
}

}  // namespace layerdiff
