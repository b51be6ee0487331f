// Running sums that are kept in kSumLanes parts; see simd.h.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>

#include "tensor/simd.h"

namespace layerdiff {

/// Lane i holds the elements i, i + kSumLanes, and so on.
using Lanes = std::array<double, kSumLanes>;

inline double sum_of(const Lanes& lanes) {
  return std::accumulate(lanes.begin(), lanes.end(), 0.0);
}
inline double largest_of(const Lanes& lanes) { return std::ranges::max(lanes); }

/// `count`, rounded up so that each lane has as many elements.
inline int64_t in_whole_lanes(int64_t count) {
  constexpr auto kLanes = static_cast<int64_t>(kSumLanes);
  return (count + kLanes - 1) / kLanes * kLanes;
}

}  // namespace layerdiff
