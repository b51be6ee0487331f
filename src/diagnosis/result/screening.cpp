#include "diagnosis/result/screening.h"

#include <algorithm>
#include <cmath>

#include "comparators/metrics.h"

namespace layerdiff {
namespace {

/// Chosen: of this many, two may be faulty without raising the lower median.
constexpr size_t kFirstSamples = 4;
/// Chosen. Rounding errors mostly differ between samples by less than a factor of two.
constexpr double kTimesUsual = 3;

OutputError error_of(const Statistics& s) {
  if (s.different == 0) return {};
  const auto typical = static_cast<double>(std::sqrt(s.reference_squares / s.count));
  return {relative_l2(s), max_abs(s) / typical};
}

/// The lower median. An error that is missing or has no limit counts as none, which errs towards
/// judging more samples.
double usual(const Screening& screening, const std::string& output, double OutputError::* measure) {
  std::vector<double> errors;
  for (const auto& sample : screening.first_samples) {
    const double error = sample.contains(output) ? sample.at(output).*measure : 0;
    errors.push_back(std::isfinite(error) ? error : 0);
  }
  std::ranges::sort(errors);
  return errors.at((errors.size() - 1) / 2);
}

}  // namespace

void Screening::learn(const std::vector<OutputResult>& outputs) {
  if (is_ready()) return;
  auto& errors = first_samples.emplace_back();
  for (const OutputResult& output : outputs) {
    if (output.error) errors[output.name] = error_of(output.error->statistics);
  }
}

bool Screening::is_ready() const { return first_samples.size() >= kFirstSamples; }

bool Screening::is_usual(const OutputResult& output) const {
  if (!output.error) return false;
  // A fault cannot show in a NaN, or in an output without a finite number.
  const Statistics& s = output.error->statistics;
  if (s.incomparable() || s.reference_nan > 0 || s.finite == 0) return false;
  const OutputError error = error_of(s);
  return error.overall <= kTimesUsual * usual(*this, output.name, &OutputError::overall) &&
         error.peak <= kTimesUsual * usual(*this, output.name, &OutputError::peak);
}

}  // namespace layerdiff
