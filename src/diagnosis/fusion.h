// Faults that vanish when every tensor is tapped, because a tap undoes the fusion that has them.
#pragma once

#include <memory>
#include <optional>

#include "diagnosis/inspection.h"
#include "diagnosis/tapping.h"

namespace layerdiff {

/// A region that fails while it stays untapped inside, and the run that shows it.
struct FusedFault {
  Layer layer;
  Inspection inspection;
  std::shared_ptr<Taps> taps;
  int other_regions = 0;  ///< Later windows that failed too.
};

class FusionSearch {
 public:
  /// Layers that hold one of the `known` nodes fail anyway, and are passed over. `range_counts`
  /// makes an overflow inside a region a failure too.
  FusionSearch(Probe& probe, const Interpreter& interpreter, const Arithmetic& arithmetic,
               std::set<size_t> known, bool range_counts);

  /// Judges windows of the graph as layers, then adds inner taps while the fault persists.
  std::optional<FusedFault> find();
  /// The fewest optimiser passes without which the window that held the fault is right; the
  /// narrowed region may show a smaller fusion that stands in for the shipped one. Empty if none.
  Names curing_passes();

 private:
  [[nodiscard]] NameSet window_taps(size_t width, size_t offset) const;
  /// The first failing layer of a run with these taps, inside `region` if one is given.
  std::optional<FusedFault> first_failure(const NameSet& taps, const Layer* region,
                                          const Names& disabled = {});
  FusedFault narrow(FusedFault fault);

  Probe& probe_;
  const Interpreter& interpreter_;
  Arithmetic arithmetic_;
  std::set<size_t> known_;
  bool range_counts_;
  std::vector<Layer> layers_;  ///< With everything tapped.
  FusedFault window_;
  bool run_failed_ = false;
};

}  // namespace layerdiff
