#include "tensor/memory.h"

#include <algorithm>
#include <cstdlib>
#include <list>
#include <mutex>

#include "tensor/system.h"

namespace layerdiff {
namespace {

constexpr size_t kSmallestKept = size_t{1} << 16;
constexpr size_t kMostKept = size_t{128} << 20;

std::byte* fresh(size_t bytes) {
  // The system would promise more, and then kill the process that uses it.
  static const size_t most = os::physical_memory() / 2;
  return bytes > most ? nullptr : os::allocate(bytes);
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
