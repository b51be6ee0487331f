#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "comparators/threshold.h"
#include "diagnosis/result.h"
#include "diagnosis/tapping.h"

namespace layerdiff {

struct Options {
  /// The converted or quantised graph that the target runs, if that is not the user's.
  GraphPtr target_graph;
  /// Empty: read from the graph and the values. "model": from the graph alone.
  std::string precision;
  std::string accumulator;  ///< Empty: fp32, with fp16 as a legitimate variant.
  std::string budget;       ///< Empty: the precision's default.
  Names thresholds;
  Names ignore;  ///< Patterns for the names of layers, nodes and tensors.
  NameMap map;   ///< From the target's names to the model's.
  /// The target rounds operands and results to 8 bits, with scales that fit them but are not known.
  bool quantises_blindly = false;
  /// The target is the framework from which the graph was exported, so a fault is the export's.
  bool target_is_source = false;
  Comparators comparators;
  /// Called often, with a stage and how far it is. It may throw to stop the work.
  std::function<void(const std::string& stage, size_t done, size_t total)> progress =
      [](const std::string&, size_t, size_t) {};
};

/// One run of an If, Loop or Scan as a flat graph, with what the target computed inside it.
struct Unrolled {
  GraphPtr graph;
  GraphPtr target_graph;  ///< Set if the target's model is not the user's.
  TensorMap inputs;
  std::shared_ptr<Recording> taps;
};

/// Compares a target with the reference, one sample after another. Memory does not grow with them.
class Diagnosis {
 public:
  Diagnosis(GraphPtr graph, Interpreter interpreter, Options options);

  /// Runs the backend untapped, tapped, and again as far as needed. If it fails, the result says so
  /// and the observation is empty. `reference` may replace the interpreter for the total error.
  Observation add(const TensorMap& inputs, Backend& backend, const Recording* reference = nullptr);
  /// Takes tensors that were recorded elsewhere, under any names and in any layouts.
  void add(const TensorMap& inputs, const Observation& recorded,
           const Recording* reference = nullptr);
  /// Adds the layers inside `node`, for the sample that was added last. A finding there replaces
  /// that of the node as a whole.
  void add_inner(const std::string& node, const Unrolled& unrolled);
  /// Says which step of a decoder is added next. The steps from one 0 to the next are one sample.
  void set_step(int64_t step) { step_ = step; }
  /// Notes a reason why the verdict cannot be `match`, such as a target that fell back to the CPU.
  void doubt(const std::string& reason, const std::string& target_output = "");

  [[nodiscard]] const Result& result() const { return result_; }
  /// The samples whose tensors are worth keeping: those of the findings, or else the one whose
  /// outputs miss the budget most, or else the first.
  [[nodiscard]] std::set<int64_t> notable_samples() const;

  /// All that is known so far.
  [[nodiscard]] std::string save() const;
  /// The part of that on which the examination of further samples depends. Most samples leave it
  /// as it is, so those can be examined elsewhere and in any order.
  [[nodiscard]] std::string briefing() const;
  /// Starts again from a saved state or a briefing.
  void restore(const std::string& state);
  /// Adds the samples of a diagnosis that was restored from a briefing of this one.
  void merge(const std::string& state) { load(state, true); }

 private:
  friend class Examination;

  [[nodiscard]] const Graph& executed() const {
    return options_.target_graph ? *options_.target_graph : *graph_;
  }
  /// Settles the target's formats and the budget, on the first sample that shows them. Drops
  /// unreadable taps.
  void settle_precision(Taps& taps, bool recorded);
  [[nodiscard]] std::string saved(const Result& result, int64_t searched_sample) const;
  void load(const std::string& state, bool continues);

  GraphPtr graph_;
  Interpreter interpreter_;
  Options options_;
  std::vector<Threshold> thresholds_;
  std::optional<Threshold> budget_;
  Arithmetic arithmetic_;
  std::optional<int64_t> step_;
  bool settled_ = false;
  bool encodings_unknown_ = false;
  NameMap unreadable_;
  double worst_searched_ = 0;  ///< The largest output error whose sources were looked for.
  int64_t searched_sample_ = 0;
  Result result_;
};

/// Whether the reference gives these outputs, within the default budget of the graph's format.
bool reproduces(const Interpreter& interpreter, const Graph& graph, const TensorMap& inputs,
                const TensorMap& outputs);

/// Compares two runs without a model, by thresholds on the total error.
Result compare_recordings(const Recording& a, const Recording& b, const Graph* graph,
                          const Options& options);

/// Marks the layers that fail a threshold, and makes findings of those where the failure starts.
/// `inputs_of` gives the tensors that a layer reads. Those in `exact` must be equal too.
void apply_thresholds(Result& result, const std::vector<Threshold>& thresholds,
                      const std::function<Names(size_t layer)>& inputs_of,
                      const NameSet& exact = {});

bool is_ignored(const Place& place, const Names& patterns);

}  // namespace layerdiff
