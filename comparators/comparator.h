#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "comparators/statistics.h"

namespace layerdiff {

/// A named score of two tensors. Give it one of the two functions.
struct Comparator {
  std::string name;
  bool higher_is_better = false;
  /// Merges exactly over samples, and costs no further pass.
  std::function<double(const Statistics&)> from_statistics;
  /// Sees tensors of equal shape. Over several samples the worst score stands.
  std::function<double(const Tensor& reference, const Tensor& target)> from_tensors;

  /// Orders scores from best to worst. NaN is the worst.
  [[nodiscard]] double badness(double score) const;
};

/// What the comparators found out about one tensor, over one or more samples.
struct Comparison {
  Statistics statistics;
  std::map<std::string, double> scores;  ///< Of the comparators that read tensors.
};

/// The built-in comparators, and those that a user adds.
class Comparators {
 public:
  Comparators();
  void add(Comparator comparator);

  [[nodiscard]] const std::vector<Comparator>& all() const { return all_; }
  [[nodiscard]] const Comparator& named(const std::string& name) const;
  [[nodiscard]] Comparison compare(const Tensor& reference, const Tensor& target) const;
  [[nodiscard]] double score(const std::string& name, const Comparison& comparison) const;
  void merge(std::optional<Comparison>& total, const std::optional<Comparison>& part) const;

 private:
  std::vector<Comparator> all_;
};

/// The positions of `scores`, worst first. Ties keep their order.
std::vector<size_t> rank(const std::vector<double>& scores, bool higher_is_better);

}  // namespace layerdiff
