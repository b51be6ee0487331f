#pragma once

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

 private:
  const Graph& graph_;
  std::set<size_t> blamed_nodes_;
  NameSet poisoned_;
};

}  // namespace layerdiff
