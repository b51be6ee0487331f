#pragma once

#include <memory>

#include "diagnosis/judge/conversion.h"

namespace layerdiff {

NameSet names_in(const Recording& recording);

/// What the target computed on one sample, in the terms of either graph. It must not outlive the
/// job.
struct TargetRun {
  std::shared_ptr<const Replayer> kernels;       ///< Replays the graph that the target ran.
  std::shared_ptr<const Conversion> conversion;  ///< Null if that is the user's.

  /// Replays the user's graph.
  [[nodiscard]] const Replayer& source() const {
    return conversion ? conversion->replayer() : *kernels;
  }
  /// A tapped output of the user's graph, from another run of the target, as real numbers. Absent
  /// if `given`, the recording's names, lacks it.
  [[nodiscard]] Tensor read_output(const Recording& recording, const NameSet& given,
                                   const std::string& name) const;
};

}  // namespace layerdiff
