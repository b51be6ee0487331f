// Faults that vanish when every tensor is tapped, because a tap undoes the fusion that has them.
#pragma once

#include <memory>
#include <optional>

#include "diagnosis/acquire/probe.h"
#include "diagnosis/job.h"
#include "diagnosis/judge/judgement.h"

namespace layerdiff {

/// A region that fails while it stays untapped inside, and the run that shows it.
struct FusedFault {
  Layer layer;
  Judgement judgement;
  std::shared_ptr<const Replayer> replayer;  ///< With the taps of that run.
  int other_regions = 0;                     ///< Later windows that failed too.
};

/// What makes a region fail. Each includes those before it.
enum class Counted : uint8_t { defects, overflows, remarks };

class FusionSearch {
 public:
  /// Layers that hold one of the `known` nodes fail anyway, and are passed over.
  FusionSearch(Probe& probe, const Job& job, const Formats& formats, std::set<size_t> known,
               Counted counted);

  /// Judges windows of the graph as layers, then adds inner taps while the fault persists.
  std::optional<FusedFault> find();
  /// The fewest optimiser passes without which the window that held the fault is right; the
  /// narrowed region may show a smaller fusion that stands in for the shipped one. Empty if none.
  Names curing_passes();

 private:
  [[nodiscard]] NameSet window_taps(size_t width, size_t offset) const;
  /// Null if the target does not run this way.
  std::shared_ptr<Recording> try_run(const NameSet& taps, const Names& disabled = {});
  /// The first failing layer of a run, inside `region` if one is given. Nothing without a run.
  [[nodiscard]] std::optional<FusedFault> first_failure(const std::shared_ptr<Recording>& run,
                                                        const Layer* region = nullptr) const;
  FusedFault narrow(FusedFault fault);

  Probe& probe_;
  const Job& job_;
  Formats formats_;
  std::set<size_t> known_;
  Counted counted_;
  std::vector<Layer> layers_;  ///< With everything tapped.
  FusedFault window_;
};

}  // namespace layerdiff
