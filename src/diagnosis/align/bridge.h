// Pairing tensors below a fault, where their values differ.
#pragma once

#include <set>
#include <vector>

#include "diagnosis/align/pairing.h"

namespace layerdiff {

/// The model, computed from the target's values of the tensors that are paired so far.
class PairedModel {
 public:
  PairedModel(const Interpreter& interpreter, const Graph& graph, const TensorMap& inputs,
              const Candidates& candidates, const NameMap& known);

  void add(const std::string& tensor, const Partner& partner);
  void remove(const std::string& tensor);
  [[nodiscard]] const Pairs& pairs() const { return pairs_; }
  [[nodiscard]] bool is_pairable(const std::string& name) const { return pairable_.contains(name); }
  [[nodiscard]] bool is_taken(const Partner& partner) const;

  /// The nodes between `tensor` and the pairs above it.
  [[nodiscard]] Layer layer_of(const std::string& tensor) const;
  /// The results of those nodes. Absent where they cannot be computed.
  [[nodiscard]] TensorMap compute(const std::string& tensor) const;
  /// How far a paired tensor, computed so, is from its partner.
  [[nodiscard]] double own_distance(const std::string& tensor) const;

  const Graph& graph;
  const Candidates& candidates;

 private:
  const Interpreter& interpreter_;
  const TensorMap& inputs_;
  Pairs pairs_;
  NameSet paired_;
  NameSet pairable_;
  std::multiset<size_t> taken_;
};

bool only_rearranges(const Node& node);

/// Below this distance, only the rounding of fp32 parts two tensors. Chosen: it is 90 dB.
inline constexpr double kSame = 1e-9;

/// A product with trained weights gives one of the target's tensors only from the very tensor that
/// the target fed it. So this tries the candidates for the product's `operand`, and pairs the one
/// from which a tensor of `results` is like a candidate. Returns whether there is one.
bool pair_by_weights(PairedModel& model, const std::string& operand, const Names& results);

/// If a paired tensor is further than `noise` from its partner, a fault lies in its layer. This
/// pairs tensors inside that layer from which it follows much better, and goes on above those. The
/// layers that still differ in the end are as small as the two graphs allow. Returns what it
/// paired.
Names pair_up_to_fault(PairedModel& model, const std::string& tensor, double noise);

}  // namespace layerdiff
