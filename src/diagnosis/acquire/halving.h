// Searches that halve, since each test costs a run of the target.
#pragma once

#include <cstdint>

#include "graph/graph.h"

namespace layerdiff {

/// The largest n in [0, most] for which `holds`, given that it holds for 0 and is monotonic.
template <class Test>
size_t largest_holding(size_t most, Test holds) {
  size_t low = 0;
  while (low < most) {
    const size_t middle = (low + most + 1) / 2;
    if (holds(middle)) {
      low = middle;
    } else {
      most = middle - 1;
    }
  }
  return low;
}

/// The fewest of the optimiser's passes that must be disabled, for a fault that shows while none
/// is. `cured` takes a list of disabled passes. Empty if not even disabling all of them cures it.
template <class Test>
Names fewest_to_disable(Names candidates, Test cured) {
  Names needed;
  const auto cured_without = [&](size_t count) {
    Names disabled = needed;
    disabled.insert(disabled.end(), candidates.begin(),
                    candidates.begin() + static_cast<int64_t>(count));
    return cured(disabled);
  };
  if (candidates.empty() || !cured_without(candidates.size())) return {};
  // The last pass of the shortest list that cures is needed. Two passes can make the same fusion.
  do {
    const size_t last =
        largest_holding(candidates.size() - 1, [&](size_t n) { return !cured_without(n); });
    needed.push_back(candidates[last]);
    candidates.resize(last);
  } while (!candidates.empty() && !cured_without(0));
  return needed;
}

}  // namespace layerdiff
