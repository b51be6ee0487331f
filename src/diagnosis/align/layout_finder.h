#pragma once

#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "diagnosis/measure/replay.h"

namespace layerdiff {

/// Decides the layouts of a dump by evidence.
///
/// A permuted tap is either how the dump was written, or what a faulty layer really produced. Only
/// the layers below can tell: they agree with the replay from the one or from the other.
class LayoutFinder {
 public:
  LayoutFinder(Replayer& replayer, const std::vector<Layer>& layers)
      : replayer_(replayer), layers_(layers) {}

  /// Sets the layout of the tap of layer `index`, whose plain replay is `expected`.
  void align(size_t index, const Value& expected);

 private:
  using Reading = std::optional<Layout>;  ///< Nothing: as it was recorded.
  using Kind = std::pair<int64_t, bool>;  ///< A layer's rank, and whether it works on images.

  /// Keeps the readings with which the following layers agree best. False if one of those layers
  /// agrees with none of them, and so has a fault of its own.
  bool ask_consumers(size_t index, const Value& expected, std::vector<Reading>& readings) const;
  [[nodiscard]] bool most_taps_are_flat() const;

  Replayer& replayer_;
  const std::vector<Layer>& layers_;
  std::set<Ints> seen_;
  std::set<Kind> seen_plain_;
};

}  // namespace layerdiff
