#include "comparators/agreement.h"

#include <algorithm>
#include <cmath>

#include "tensor/format.h"

namespace layerdiff {
namespace {

void to_log_probabilities(std::vector<double>& scores) {
  const double peak = std::ranges::max(scores);
  double sum = 0;
  for (const double score : scores) sum += std::exp(score - peak);
  for (double& score : scores) score -= peak + std::log(sum);
}

}  // namespace

void Agreement::merge(const Agreement& other) {
  rows += other.rows;
  top1 += other.top1;
  top5 += other.top5;
  kl += other.kl;
}

Agreement agreement(const Tensor& reference, const Tensor& target) {
  Agreement total;
  if (reference.shape() != target.shape() || reference.rank() == 0) return total;
  std::vector<double> ours(reference.dim(-1));
  std::vector<double> theirs(ours.size());
  for (int64_t offset = 0; offset < reference.size(); offset += std::ssize(ours)) {
    reference.read(offset, ours);
    target.read(offset, theirs);
    const auto best = std::ranges::max_element(ours) - ours.begin();
    // On a tie the first class wins, as with argmax.
    int64_t ahead = 0;
    for (int64_t i = 0; i < std::ssize(ours); ++i) {
      const bool wins = !(theirs[i] <= theirs[best]) || (theirs[i] == theirs[best] && i < best);
      ahead += wins ? 1 : 0;
    }
    to_log_probabilities(ours);
    to_log_probabilities(theirs);
    double kl = 0;
    for (size_t i = 0; i < ours.size(); ++i)
      kl += ours[i] == -kInfinity ? 0 : std::exp(ours[i]) * (ours[i] - theirs[i]);
    const bool sound = !std::isnan(kl);
    total.merge({1, sound && ahead == 0 ? 1 : 0, sound && ahead < 5 ? 1 : 0,
                 sound ? std::max(kl, 0.0) : kInfinity});
  }
  return total;
}

}  // namespace layerdiff
