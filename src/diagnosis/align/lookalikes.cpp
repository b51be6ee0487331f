// Checking each pair against the layers that read it.

#include <algorithm>
#include <tuple>
#include <utility>

#include "diagnosis/align/bridge.h"
#include "diagnosis/align/pairing.h"
#include "graph/quantisers.h"

namespace layerdiff {
namespace {

/// The paired tensors whose layers read `tensor`.
NameSet readers_of(const Graph& graph, const Pairs& pairs, const std::string& tensor) {
  NameSet readers;
  NameSet passed;
  for (Names pending{tensor}; !pending.empty();) {
    const NodeIds& ids = graph.consumers(pending.back());
    pending.pop_back();
    for (const size_t id : ids) {
      for (const std::string& name : graph.node(id).outputs) {
        if (pairs.contains(name)) {
          readers.insert(name);
        } else if (!name.empty() && passed.insert(name).second) {
          pending.push_back(name);
        }
      }
    }
  }
  return readers;
}

/// An exporter may dequantise the same codes once for each reader. The target then has one tensor
/// for all of these, and a partner that is further off holds something else.
bool has_closer_twin(const PairedModel& model, const std::string& tensor, double apart) {
  const Graph& graph = model.graph;
  const Node& node = graph.node(graph.producer(tensor).value_or(0));
  return is_dequantiser(node) &&
         std::ranges::any_of(graph.consumers(node.inputs[0]), [&](size_t id) {
           const std::string& twin = graph.node(id).outputs[0];
           return is_dequantiser(graph.node(id)) && model.pairs().contains(twin) &&
                  model.own_distance(twin) < apart;
         });
}

/// A partner that is not just what its layer gives may as well hold a neighbouring tensor, such as
/// the one after a small bias, or none of the model's. The layers that read it decide.
void settle_lookalike(PairedModel& model, const std::string& tensor) {
  constexpr double kAboutAsClose = 4;  // Chosen: the scatter between two sketches of one error.
  const double apart = model.own_distance(tensor);
  if (apart < kSame) return;
  if (has_closer_twin(model, tensor, apart)) return model.remove(tensor);
  const Partner partner = model.pairs().at(tensor);
  const Tensor theirs = model.candidates.read(partner);
  const NameSet readers = readers_of(model.graph, model.pairs(), tensor);
  const auto distance_of_readers = [&] {
    double sum = 0;
    for (const std::string& reader : readers) sum += model.own_distance(reader);
    return sum;
  };

  model.remove(tensor);
  Names options{tensor};
  for (const std::string& reader : readers) {
    for (const auto& [name, value] : model.compute(reader)) {
      if (name != tensor && model.is_pairable(name) && !model.pairs().contains(name) &&
          distance(value, theirs) < kAboutAsClose * apart)
        options.push_back(name);
    }
  }
  std::string best;
  double least = distance_of_readers();
  for (const std::string& name : options) {
    model.add(name, partner);
    const double with_it = distance_of_readers();
    if (with_it < least) std::tie(best, least) = std::pair(name, with_it);
    model.remove(name);
  }
  if (best.empty()) return;
  model.add(best, partner);
  // The tensor's true partner may be one that a fault has made unlike it.
  if (best != tensor) pair_up_to_fault(model, best, kSame);
}

}  // namespace

Pairs without_lookalikes(const Interpreter& interpreter, const Graph& graph,
                         const TensorMap& inputs, const Candidates& candidates,
                         const NameMap& known, Pairs pairs) {
  PairedModel model(interpreter, graph, inputs, candidates, known);
  for (const auto& [name, partner] : pairs) model.add(name, partner);
  for (const std::string& name : graph.computed()) {
    if (pairs.contains(name)) settle_lookalike(model, name);
  }
  pairs = model.pairs();
  std::erase_if(pairs, [&](const auto& pair) { return known.contains(pair.first); });
  return pairs;
}

}  // namespace layerdiff
