// Which samples of a large data set get their layers judged.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "diagnosis/judge/output_result.h"

namespace layerdiff {

/// An output's error, relative to the root mean square of the reference.
struct OutputError {
  double overall = 0;  ///< The root mean square.
  double peak = 0;     ///< The largest. A fault on a few elements shows only here.
};

/// The output errors of the first samples, by which a later one is usual or not. They stay as they
/// are from then on, so that a fault never becomes the measure for the next.
struct Screening {
  /// Takes a sample whose layers were judged, if it is one of the first.
  void learn(const std::vector<OutputResult>& outputs);
  [[nodiscard]] bool is_ready() const;
  [[nodiscard]] bool is_usual(const OutputResult& output) const;

  std::vector<std::map<std::string, OutputError>> first_samples;
};

}  // namespace layerdiff
