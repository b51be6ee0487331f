#pragma once

#include <cstdint>
#include <string>

#include "comparators/comparator.h"

namespace layerdiff {

/// A condition on one metric, such as "cosine>=0.99".
class Threshold {
 public:
  Threshold(const std::string& condition, const Comparators& comparators);
  /// On a score that is no comparator's.
  Threshold(const std::string& condition, bool higher_is_better);

  /// Throws InputError if it is no condition.
  static std::string metric_of(const std::string& condition);

  /// Tensors whose shapes or NaN and Inf patterns differ meet no threshold.
  [[nodiscard]] bool met_by(const Comparison& comparison, const Comparators& comparators) const;
  [[nodiscard]] bool met_by(double score) const;
  [[nodiscard]] const std::string& metric() const { return metric_; }
  [[nodiscard]] const std::string& condition() const { return condition_; }

 private:
  std::string condition_;
  std::string metric_;
  bool at_least_ = false;
  bool or_equal_ = false;
  double bound_ = 0;
};

}  // namespace layerdiff
