// Which tensors to tap, and getting them from a target.
#pragma once

#include <vector>

#include "diagnosis/taps.h"
#include "graph/quantisers.h"
#include "runtime/backend.h"

namespace layerdiff {

/// Everything computed, except constants and the insides of DequantizeLinear, operator,
/// QuantizeLinear: a tap there would turn the integer kernel into a float one.
NameSet tappable(const Graph& graph);

/// `available` without the tensors inside a quantised unit whose result is available too.
NameSet outside_units(const Graph& graph, const NameSet& available);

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

/// What a target gave on one sample.
struct Observation {
  std::vector<Batch> tapped;
  std::shared_ptr<Recording> untapped;  ///< The outputs of a run without taps, if there was one.
  NameMap fallen_back;                  ///< Nodes that ran on another device, each with the reason.
  NameMap opaque;  ///< Tensors that the target made in a way that cannot be replayed, and why.
  NameMap files;   ///< Where each tensor was read, if its file does not state a shape.
  bool verbatim = false;  ///< Though recorded, its inputs and layouts are surely the graph's.
};

/// Runs the target untapped, then tapped.
Observation observe(Probe& probe);

}  // namespace layerdiff
