#pragma once

#include <cstddef>
#include <memory>

namespace layerdiff {

/// Uninitialised memory, or null. A walk frees and wants the same few sizes again and again, and
/// fresh pages cost a third of its time, so a few large blocks are kept for reuse.
std::shared_ptr<std::byte> allocate(size_t bytes);

}  // namespace layerdiff
