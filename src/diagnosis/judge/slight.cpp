#include "diagnosis/judge/slight.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "tensor/blocks.h"

namespace layerdiff {
namespace {

/// Chosen: runtimes approximate fp32 functions to about 1e-6. A 16-bit format has no bits to spare.
double few_roundings(const Format& format) { return bits_of(format.type) > 16 ? 16 : 2; }

/// The root mean square, without a mask's entries.
double scale_of(const Tensor& tensor) {
  double squares = 0;
  double count = 0;
  each(
      [&](double x) {
        if (!std::isfinite(x) || x <= -kMaskSize) return;
        squares += x * x;
        ++count;
      },
      tensor);
  return std::sqrt(squares / std::max(count, 1.0));
}

std::optional<std::string> of_codes(const Excess& excess, int64_t count) {
  constexpr int64_t kFewIsOneIn = 100;  // Chosen: so few steps do not move a mean.
  const int64_t off = excess.step_up + excess.step_down;
  if (off == 0 || excess.beyond_one_step > 0 || off > std::max<int64_t>(count / kFewIsOneIn, 1))
    return std::nullopt;
  return text(off, " of ", count, " codes ", off == 1 ? "is" : "are", " one step off");
}

std::optional<std::string> of_floats(const Value& expected, const Tensor& actual,
                                     const Format& format) {
  constexpr double kPeak = kElementLimit / kNormLimit;  // As for allowances.
  const double scale = scale_of(expected.data);
  const double few = few_roundings(format) * format.unit;
  double squares = 0;
  double peak = 0;
  each(
      [&](double y, double allowance, double t) {
        if (t == y || std::isnan(y)) return;
        const double ratio = std::abs(t - y) / (few * std::max(std::abs(y), scale) + allowance);
        squares += ratio * ratio;
        peak = std::max(peak, ratio);
      },
      expected.data, expected.allowance, actual);
  if (!(peak <= kPeak && squares <= static_cast<double>(actual.size()))) return std::nullopt;
  return text("off by more than its allowance, but only by a few roundings of ", format.name,
              " at the scale of its tensor");
}

}  // namespace

std::optional<std::string> slight_deviation(const Attempt& attempt) {
  const Excess& excess = attempt.excess;
  const Value& expected = attempt.expected;
  if (excess.mismatch != Excess::Mismatch::none || excess.unjudged > 0 || excess.overflows > 0)
    return std::nullopt;
  if (expected.step) return of_codes(excess, attempt.actual.size());
  if (!is_float(expected.type) || bits_of(expected.type) < 16) return std::nullopt;
  return of_floats(expected, attempt.actual, attempt.plain.formats.of(expected.type));
}

// An element counts at its own size or at the tensor's, whichever is larger.
double largest_slight_error(const Format& format) {
  return std::numbers::sqrt2 * few_roundings(format) * format.unit;
}

}  // namespace layerdiff
