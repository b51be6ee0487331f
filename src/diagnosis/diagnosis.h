// What a program includes to diagnose a target.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>

#include "diagnosis/acquire/sample.h"
#include "diagnosis/aligned_tensors.h"
#include "diagnosis/result.h"
#include "diagnosis/result/state.h"

namespace layerdiff {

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
  /// and the observation is empty, as after the time limit. A screened sample has only its untapped
  /// run. `reference` may replace the interpreter for the total error.
  Observation add(const TensorMap& inputs, Backend& backend, const Recording* reference = nullptr);
  /// Takes tensors that were recorded elsewhere, under any names and in any layouts.
  void add(const TensorMap& inputs, const Observation& recorded,
           const Recording* reference = nullptr);
  /// Adds the layers inside `node`, for the sample that was added last. A finding there replaces
  /// that of the node as a whole.
  void add_inner(const std::string& node, const Unrolled& unrolled);
  /// Says which step of a decoder is added next. The steps from one 0 to the next are one sample.
  void set_step(int64_t step) { step_ = step; }
  /// Gives the reference's run of the sample that is added next, which then is not computed again.
  void share(std::shared_ptr<const ReferenceRun> run) { shared_ = std::move(run); }
  /// Notes a reason why the verdict cannot be `match`, such as a target that fell back to the CPU.
  void doubt(const std::string& reason, const std::string& target_output = "");

  [[nodiscard]] const Result& result() const;
  /// The samples whose tensors are worth keeping: those of the findings, or else the one whose
  /// outputs miss the budget most, or else the first.
  [[nodiscard]] std::set<int64_t> notable_samples() const;
  /// Reads a recorded sample as `add` would, and adds nothing.
  [[nodiscard]] AlignedTensors aligned(const TensorMap& inputs, const Observation& recorded) const;

  /// All that is known so far.
  [[nodiscard]] std::string save() const;
  /// The part of that on which the diagnosis of further samples depends. Most samples leave it
  /// as it is, so those can be diagnosed elsewhere and in any order.
  [[nodiscard]] std::string briefing() const;
  /// Starts again from a saved state or a briefing.
  void restore(const std::string& state);
  /// Adds the samples of a diagnosis that was restored from a briefing of this one.
  void merge(const std::string& state);

 private:
  [[nodiscard]] Sample prepared(Sample sample, const ReferenceRun* shared) const;

  Job job_;
  State state_;
  std::optional<int64_t> step_;
  std::shared_ptr<const ReferenceRun> shared_;
  mutable Result settled_;  ///< What `result()` returns, if the budget is on a task.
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

}  // namespace layerdiff
