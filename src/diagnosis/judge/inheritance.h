#pragma once

#include <optional>
#include <set>

#include "diagnosis/judge/judgement.h"

namespace layerdiff {

/// Keeps one fault from being reported again in the layers below it.
class Inheritance {
 public:
  explicit Inheritance(const Graph& graph) : graph_(graph) {}

  /// Turns a defect or a conversion into `inherited` if it may be an earlier one's doing. Layers
  /// must come in order.
  [[nodiscard]] Judgement review(const Layer& layer, const Tensor& actual, Judgement judgement);
  /// For a layer that borrows from earlier ones and fails its plain replay: `inherited`, if one of
  /// those is to blame. That saves replaying all that they share.
  [[nodiscard]] std::optional<Judgement> of_borrower(const Layer& layer, Judgement plain);

 private:
  const Graph& graph_;
  std::set<size_t> blamed_nodes_;
  std::set<size_t> borrowers_of_blame_;  ///< Their nodes.
  NameSet poisoned_;
};

}  // namespace layerdiff
