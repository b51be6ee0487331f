// What a diagnosis found, over all its samples.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "comparators/agreement.h"
#include "comparators/comparator.h"
#include "diagnosis/detail.h"
#include "diagnosis/inspection.h"
#include "diagnosis/names.h"

namespace layerdiff {

struct Cause {
  std::string id = "unknown";
  std::string text;
  bool confirmed = false;  ///< Recomputing the layer this way reproduces the target's values.
};

/// The squared error of a quantised layer, by origin.
struct Loss {
  double weights = 0;
  double rounding = 0;
  double clipping = 0;
};

/// A layer in the terms of the user's model.
struct Place {
  std::string name;
  std::string tensor;
  std::string op;
  Names nodes;
  size_t order = 0;  ///< Grows along the graph; 0 for an input.
  Names inputs;      ///< The taps and graph inputs that it reads.
};

Place place_of(const Graph& graph, const Layer& layer);

struct LayerResult {
  Place place;
  Status status = Status::ok;
  std::string note;
  Shape shape;
  std::optional<Comparison> total;
  std::optional<Comparison> own;
  std::optional<Comparison> kernel;
  std::optional<Excess> excess;  ///< Of the worst sample.
  std::optional<Loss> loss;
  std::optional<Detail> detail;  ///< Of the worst sample.
  int64_t worst_sample = 0;      ///< By its kernel error, or else by its total error.
  bool outside = false;          ///< Computed by the outside evaluator.
  bool ignored = false;
};

struct Finding {
  Place place;
  Status kind = Status::defect;
  std::string summary;
  Cause cause;
  std::string where;
  std::optional<double> impact;  ///< Squared output error over squared signal.
  std::optional<double> share;   ///< Of the whole squared output error.
  bool fused = false;            ///< Shows only while the layer is untapped inside.
  bool in_export = false;        ///< Lies between the framework and the graph.
  Names passes;
  int64_t sample = 0;
  std::optional<int64_t> step;  ///< Of a decoder.
  /// The faulty layer of the graph that the target ran, if the fault lies within that graph.
  std::optional<Place> kernel;
};

struct OutputResult {
  std::string name;
  std::optional<Comparison> error;  ///< Absent if either side lacks the output.
  bool within_budget = true;        ///< On every sample.
  Agreement agreement;              ///< Without rows unless the output holds scores of classes.
  double worst_error = 0;           ///< The relative L2 error of `worst_sample`.
  int64_t worst_sample = 0;
};

struct Result {
  Comparators comparators;
  std::string precision;
  std::string precision_source;  ///< "stated", "model" or "values".
  std::string budget;
  Names thresholds;
  int64_t samples = 0;
  int64_t target_runs = 0;
  size_t nodes = 0;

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

  /// "match", "divergent" or "inconclusive".
  [[nodiscard]] std::string verdict() const;
  [[nodiscard]] bool within_budget() const;
  [[nodiscard]] const Finding* finding_at(const std::string& tensor) const;
  /// Folds in the result of further samples.
  void merge(const Result& other);
};

/// Strict JSON, as docs/formats.md describes it.
std::string to_json(const Result& result);

}  // namespace layerdiff
