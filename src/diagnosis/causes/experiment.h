// Recomputing a blamed layer under one hypothesis after another, and keeping the best.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "diagnosis/causes/site.h"

namespace layerdiff {

class Experiment {
 public:
  /// One node as the reference computes it.
  struct Observed {
    Values inputs;
    Values outputs;
    size_t used = 0;  ///< The output that the layer's tensor comes from.
  };

  explicit Experiment(const Suspect& suspect);

  /// The layer's result if each of the nodes does as `guess` says. Absent if that cannot be
  /// computed.
  [[nodiscard]] Value outcome(const NodeIds& nodes, const Site::Guess& guess, bool track) const;
  /// A hypothesis must remove most of the error, and leave no more than rounding.
  void test(const NodeIds& nodes, const Cause& cause, const Site::Guess& guess);
  /// The best hypothesis so far, with those that the target's values cannot tell from it.
  [[nodiscard]] std::optional<Cause> conclusion() const;

  const Suspect& suspect;
  std::map<size_t, Observed> observed;

 private:
  /// The squared error, in which a wrong NaN or shape outweighs any number.
  [[nodiscard]] double misfit(const Tensor& outcome) const;
  bool reproduces(const NodeIds& nodes, const Site::Guess& guess);
  [[nodiscard]] bool could_have_been_refuted(const NodeIds& nodes, double left) const;

  Arithmetic tracked_;
  double original_ = 0;
  std::optional<Cause> best_;
  double best_left_ = 0;
  NodeIds best_nodes_;
  std::set<size_t> other_sites_;  ///< Where a fault of the best one's kind fits as well.
  std::string rival_;             ///< A fault of another kind, elsewhere, that fits as well.
};

/// Whether the target's tensor says nothing about how it was computed: it holds one value
/// throughout, or values that are as good as zero beside the right ones.
bool is_blank(const Suspect& suspect);

}  // namespace layerdiff
