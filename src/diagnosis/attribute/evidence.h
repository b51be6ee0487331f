#pragma once

#include <algorithm>
#include <vector>

#include "diagnosis/attribute/finding.h"
#include "diagnosis/judge/layers.h"

namespace layerdiff {

/// Causes cost many runs of the reference, so only this many findings of a sample get one.
inline constexpr int kMostExplained = 8;

/// For the note or the doubt of a search that did not end.
inline std::string cut_short(const char* what_was_left) {
  return text(OutOfTime().what(), " before ", what_was_left);
}

/// Of each layer, by its tensor.
inline std::map<std::string, size_t> positions_of(const std::vector<Layer>& layers) {
  std::map<std::string, size_t> positions;
  for (size_t i = 0; i < layers.size(); ++i) positions[layers[i].tensor] = i;
  return positions;
}

/// All that blame is decided from.
struct Evidence {
  const Job& job;
  const Sample& sample;
  const AlignedSample& aligned;
  const LayerChecks& checks;
  const std::vector<Finding>&
      earlier_findings;       ///< Of the samples before. They are not explained again.
  double worst_searched = 0;  ///< The largest squared output error whose sources were looked for.
  bool is_first_sample = true;
  FindingKinds earlier = kinds_of(earlier_findings);

  [[nodiscard]] const OutputJudge& judge() const { return *checks.outputs.judge; }

  /// Whether the judging found a wrong input, even an ignored one.
  [[nodiscard]] bool has_input_fault() const {
    const auto shows_one = [](const KernelCheck& kernel) { return !kernel.input_faults.empty(); };
    return !aligned.input_faults.empty() || std::ranges::any_of(checks.kernels, shows_one);
  }

  /// The same for a wrong input, kernel or conversion.
  [[nodiscard]] bool has_fault() const {
    return has_input_fault() || !checks.mistranslated.empty() ||
           std::ranges::any_of(checks.kernels, &KernelCheck::is_faulty);
  }
};

}  // namespace layerdiff
