#pragma once

#include <memory>

#include "diagnosis/job.h"
#include "diagnosis/judge/target_run.h"

namespace layerdiff {

/// A recorded sample as a diagnosis reads it: under the graphs' names and in their layouts.
class AlignedTensors {
 public:
  /// `target` was judged under `job`, and refers to it.
  AlignedTensors(std::shared_ptr<const Job> job, TargetRun target)
      : job_(std::move(job)), target_(std::move(target)) {}

  /// The inputs and taps of the graph that the target ran, if `executed`. Otherwise those of the
  /// user's, as real numbers.
  [[nodiscard]] Names names(bool executed) const;
  [[nodiscard]] Tensor read(const std::string& name, bool executed) const;
  /// The target's tap for each tensor of the user's model. Empty if the two are one graph.
  [[nodiscard]] NameMap anchors() const;

 private:
  [[nodiscard]] const Replayer& side(bool executed) const;

  std::shared_ptr<const Job> job_;
  TargetRun target_;
};

}  // namespace layerdiff
