// An output that gives each pixel a class.
#pragma once

#include <optional>
#include <string>

#include "tasks/task.h"

namespace layerdiff {

/// Of a pixel with a NaN.
inline constexpr int64_t kNoLabel = -1;

/// How an output's values become labels.
struct LabelMaps {
  /// Nothing if the reference's output is no such map.
  static std::optional<LabelMaps> of(const TaskSample& sample, const Tensor& output);

  /// One for each pixel of each map. An output of another shape has `kNoLabel` throughout.
  [[nodiscard]] Ints labels(const Tensor& output) const;
  [[nodiscard]] std::string text() const;

  Shape shape;  ///< Of the output.
  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 1;
  bool channel_last = false;
  /// Set for a single channel of real numbers. A pixel above it has the label 1, and any other 0.
  std::optional<double> threshold;
};

}  // namespace layerdiff
