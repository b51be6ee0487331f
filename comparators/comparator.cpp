#include "comparators/comparator.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "comparators/metrics.h"
#include "tensor/error.h"
#include "tensor/format.h"

namespace layerdiff {

double Comparator::badness(double score) const {
  if (std::isnan(score)) return kInfinity;
  return higher_is_better ? -score : score;
}

Comparators::Comparators()
    : all_{{"cosine", true, cosine, {}},    {"mse", false, mse, {}},
           {"max_abs", false, max_abs, {}}, {"mean_abs", false, mean_abs, {}},
           {"sqnr_db", true, sqnr_db, {}},  {"relative_l2", false, relative_l2, {}}} {
  const auto count = [&](const char* name, int64_t Statistics::* field) {
    add({name, false, [field](const Statistics& s) { return static_cast<double>(s.*field); }, {}});
  };
  count("different", &Statistics::different);
  count("nan_count", &Statistics::target_nan);
  count("inf_count", &Statistics::target_inf);
}

void Comparators::add(Comparator comparator) {
  require(std::ranges::count(all_, comparator.name, &Comparator::name) == 0,
          "there is already a comparator named '", comparator.name, "'");
  require(!comparator.from_statistics != !comparator.from_tensors, "comparator '", comparator.name,
          "' needs exactly one function");
  all_.push_back(std::move(comparator));
}

const Comparator& Comparators::named(const std::string& name) const {
  for (const Comparator& comparator : all_) {
    if (comparator.name == name) return comparator;
  }
  const std::string known = list_of(all_, ", ", &Comparator::name);
  throw InputError(text("unknown metric '", name, "': use one of ", known));
}

Comparison Comparators::compare(const Tensor& reference, const Tensor& target) const {
  Comparison result{layerdiff::compare(reference, target), {}};
  for (const Comparator& comparator : all_) {
    if (!comparator.from_tensors) continue;
    result.scores[comparator.name] =
        result.statistics.shapes_differ ? kNaN : comparator.from_tensors(reference, target);
  }
  return result;
}

double Comparators::score(const std::string& name, const Comparison& comparison) const {
  const Comparator& comparator = named(name);
  return comparator.from_tensors ? comparison.scores.at(name)
                                 : comparator.from_statistics(comparison.statistics);
}

void Comparators::merge(std::optional<Comparison>& total,
                        const std::optional<Comparison>& part) const {
  if (!total || !part) {
    if (part) total = part;
    return;
  }
  total->statistics.merge(part->statistics);
  for (auto& [name, score] : total->scores) {
    const double other = part->scores.at(name);
    if (named(name).badness(other) > named(name).badness(score)) score = other;
  }
}

std::vector<size_t> rank(const std::vector<double>& scores, bool higher_is_better) {
  const Comparator order{"", higher_is_better, {}, {}};
  std::vector<size_t> positions(scores.size());
  std::iota(positions.begin(), positions.end(), 0);
  std::ranges::stable_sort(positions, std::greater<>(),
                           [&](size_t i) { return order.badness(scores[i]); });
  return positions;
}

}  // namespace layerdiff
