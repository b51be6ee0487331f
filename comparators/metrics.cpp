#include "comparators/metrics.h"

#include <algorithm>
#include <cmath>

#include "tensor/format.h"

namespace layerdiff {
namespace {

double mean(const Statistics& s, const WideSum& sum) {
  if (s.incomparable()) return kInfinity;
  return s.finite == 0 ? 0 : static_cast<double>(sum.over({static_cast<long double>(s.finite)}));
}

long double noise_to_signal(const Statistics& s) {
  if (s.incomparable()) return kInfinity;
  if (s.error_squares.digits == 0) return 0;
  return s.reference_squares.digits == 0 ? kInfinity : s.error_squares.over(s.reference_squares);
}

}  // namespace

double cosine(const Statistics& s) {
  if (s.incomparable()) return -1;
  if (s.different == 0) return 1;
  const WideSum norms = WideSum::product(s.reference_squares.root(), s.target_squares.root());
  return norms.digits == 0 ? 0 : std::clamp(static_cast<double>(s.products.over(norms)), -1.0, 1.0);
}

double mse(const Statistics& s) { return mean(s, s.error_squares); }
double mean_abs(const Statistics& s) { return mean(s, s.error_sum); }
double max_abs(const Statistics& s) { return s.incomparable() ? kInfinity : s.worst.error; }

double sqnr_db(const Statistics& s) {
  return static_cast<double>(-10 * std::log10(noise_to_signal(s)));
}

double relative_l2(const Statistics& s) {
  return static_cast<double>(std::sqrt(noise_to_signal(s)));
}

}  // namespace layerdiff
