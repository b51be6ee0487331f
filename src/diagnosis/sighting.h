#pragma once

#include "diagnosis/examination.h"

namespace layerdiff {

/// A recorded sample as a diagnosis reads it: under the graphs' names and in their layouts.
class Sighting {
 public:
  Sighting(Diagnosis diagnosis, TensorMap inputs, Observation recorded);
  Sighting(const Sighting&) = delete;
  Sighting& operator=(const Sighting&) = delete;

  /// The inputs and taps of the graph that the target ran, if `executed`. Otherwise those of the
  /// user's, as real numbers.
  [[nodiscard]] Names names(bool executed) const;
  [[nodiscard]] Tensor read(const std::string& name, bool executed) const;
  /// The target's tap for each tensor of the user's model. Empty if the two are one graph.
  [[nodiscard]] NameMap anchors() const;

 private:
  [[nodiscard]] const Replayer& side(bool executed) const;

  Diagnosis diagnosis_;
  TensorMap inputs_;
  Observation recorded_;
  Examination examination_;
};

}  // namespace layerdiff
