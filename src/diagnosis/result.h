// The result as programs outside the core include it. The stages do not use this header.
#pragma once

#include <compare>

#include "diagnosis/result/json.h"
#include "diagnosis/result/result.h"

namespace layerdiff {

/// A finding's kind was a `Status`, and programs compare it with one.
inline bool operator==(FindingKind kind, Status status) { return status_of(kind) == status; }
inline std::strong_ordering operator<=>(FindingKind kind, Status status) {
  return status_of(kind) <=> status;
}

}  // namespace layerdiff
