// One pass over the layers of the graph that the target ran.
#pragma once

#include <functional>
#include <vector>

#include "diagnosis/inspection.h"

namespace layerdiff {

/// A graph input that reached the target in another form than the user gave it.
struct InputFault {
  std::string input;
  std::string cause;
  std::string text;
  bool confirmed = false;
  Tensor seen;
};

struct Step {
  const Layer& layer;
  const Inspection& inspection;
  const Tensor& actual;
};

struct WalkOptions {
  /// The taps were written elsewhere, so their layouts and inputs have to be found out.
  bool recorded = false;
  std::function<void(const InputFault&)> on_input_fault;
};

/// Inspects each layer from the target's own inputs to it, and hands it to `visit`.
void walk(Replayer& replayer, const std::vector<Layer>& layers, const WalkOptions& options,
          const std::function<void(const Step&)>& visit);

/// Keeps one fault from being reported again in the layers below it.
class Inheritance {
 public:
  explicit Inheritance(const Graph& graph) : graph_(graph) {}

  /// Turns a defect or a conversion into `inherited` if it may be an earlier one's doing.
  void review(const Layer& layer, const Tensor& actual, Inspection& inspection);

 private:
  const Graph& graph_;
  std::set<size_t> blamed_nodes_;
  NameSet poisoned_;
};

}  // namespace layerdiff
