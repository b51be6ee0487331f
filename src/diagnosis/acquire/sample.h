#pragma once

#include <cstdint>
#include <optional>

#include "diagnosis/acquire/probe.h"
#include "diagnosis/acquire/reference_run.h"

namespace layerdiff {

/// One set of inputs, and what the target made of them.
struct Sample {
  TensorMap inputs;
  Observation observation;
  Probe* probe = nullptr;  ///< Runs the target again. Null for a recorded one.
  /// Replaces the interpreter for the total error and the outputs, if set.
  const Recording* reference = nullptr;
  std::optional<int64_t> step;           ///< Of a decoder.
  Padding padding;                       ///< In the user's graph.
  const ReferenceRun* shared = nullptr;  ///< Saves a run of the interpreter, if set.

  [[nodiscard]] bool is_live() const { return probe != nullptr; }
  /// Whether it is a later step of the sample before it.
  [[nodiscard]] bool continues() const { return step > 0; }
};

}  // namespace layerdiff
