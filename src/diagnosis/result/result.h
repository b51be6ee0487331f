// What a diagnosis found, over all its samples.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "diagnosis/attribute/finding.h"
#include "diagnosis/judge/output_result.h"

namespace layerdiff {

struct Result {
  Comparators comparators;
  std::string precision;
  std::string precision_source;  ///< "stated", "model" or "values".
  std::string budget;
  Names thresholds;
  int64_t samples = 0;
  int64_t screened = 0;  ///< The samples of which only the outputs were judged.
  int64_t target_runs = 0;
  size_t nodes = 0;
  std::string profile;  ///< Empty without a model.

  std::vector<LayerResult> layers;  ///< In graph order.
  std::vector<Finding> findings;    ///< By step, then in graph order.
  std::vector<OutputResult> outputs;
  std::vector<Agreement> steps;           ///< Of a decoder's next token.
  std::optional<Place> first_non_finite;  ///< Where the target first has a NaN or Inf of its own.
  bool spread = false;                    ///< The outputs' error has no main source.
  NameMap unaligned;
  NameMap layouts;
  NameMap fallen_back;
  Names notes;
  Names doubts;               ///< Reasons, other than unchecked layers, why there can be no match.
  std::string target_output;  ///< What a failed target said last.
  TaskResult task;
  /// The worst samples, worst first, and the latest, to which a decoder may add further steps.
  std::vector<Example> examples;

  /// "match", "divergent" or "inconclusive".
  [[nodiscard]] std::string verdict() const;
  [[nodiscard]] bool within_budget() const;
  /// `doubts`, and those about outputs of which no sample had a number to compare.
  [[nodiscard]] Names all_doubts() const;
  /// The earliest finding that harms the outputs, or else the earliest. Null if there is none.
  [[nodiscard]] const Finding* leading() const;
  /// The share of the squared output error that the findings hold, if any was measured.
  [[nodiscard]] std::optional<double> explained() const;
  [[nodiscard]] const Finding* finding_at(const std::string& tensor) const;
  /// Folds in the result of further samples.
  void merge(const Result& other);
};

}  // namespace layerdiff
