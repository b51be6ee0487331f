// Getting tensors from a live target.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "diagnosis/acquire/observation.h"
#include "graph/cut.h"
#include "runtime/backend.h"

namespace layerdiff {

/// A live target on one sample.
class Probe {
 public:
  Probe(Backend& backend, const Graph& graph, TensorMap inputs)
      : backend(backend), graph(graph), inputs(std::move(inputs)) {}

  /// What the backend chooses of the graph's tappable tensors.
  NameSet tappable();
  /// The graph's outputs are always tapped.
  std::shared_ptr<Recording> run(NameSet taps, const Names& disabled = {});
  /// Taps everything tappable: in one run if the target can, else in as few batches as it accepts.
  std::vector<Batch> run_tapped();

  Backend& backend;
  const Graph& graph;
  TensorMap inputs;
  int runs = 0;
};

/// Runs the target untapped, then tapped.
Observation observe(Probe& probe);
/// The same, after the untapped run.
Observation observe(Probe& probe, std::shared_ptr<Recording> untapped);

}  // namespace layerdiff
