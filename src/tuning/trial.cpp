#include "tuning/trial.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "comparators/metrics.h"
#include "comparators/threshold.h"
#include "tensor/blocks.h"
#include "tensor/format.h"

namespace layerdiff {

void Trial::merge(const Trial& other) {
  error = std::max(error, other.error);
  within_budget &= other.within_budget;
  with_margin &= other.with_margin;
}

Trial try_outputs(const TensorMap& expected, const TensorMap& actual, const std::string& budget) {
  const Comparators comparators;
  const Threshold threshold(budget, comparators);
  Trial trial;
  for (const auto& [name, ours] : expected) {
    const auto found = actual.find(name);
    if (found == actual.end() || found->second.shape() != ours.shape())
      return {kInfinity, false, false};
    const Comparison plain = comparators.compare(ours, found->second);
    const auto further = [](double x, double y) {
      return std::isfinite(y - x) ? x + std::numbers::sqrt2 * (y - x) : y;
    };
    const Comparison worse =
        is_float(ours.type())
            ? comparators.compare(ours, transform(DType::float64, further, ours, found->second))
            : plain;
    trial.merge({std::pow(relative_l2(plain.statistics), 2), threshold.met_by(plain, comparators),
                 threshold.met_by(worse, comparators)});
  }
  return trial;
}

}  // namespace layerdiff
