#include "ops/rows.h"

#include <cmath>

namespace layerdiff {

RowRules::RowRules(const Arithmetic& arithmetic, DType type)
    : rounding_(arithmetic.rounding(type)),
      sum_format_(arithmetic.formats.of_sums(type)),
      round_sums_(arithmetic.emulation.round_sums && is_float(type)) {}

// On flat data every addition rounds the same way, so the bound is linear in the length, and the
// inputs' errors are added as if they shared a sign too.
Reduced RowRules::sum(const Row& row, double divisor) const {
  double total = 0;
  double magnitude = 0;
  double inherited = 0;
  for (size_t i = 0; i < row.values.size(); ++i) {
    total += row.values[i];
    if (round_sums_) total = sum_format_.round(total);
    magnitude += std::abs(row.values[i]);
    inherited += row.allowances[i];
  }
  const double y = total / divisor;
  if (!std::isfinite(y)) return {y, 0};
  const double adding = static_cast<double>(row.values.size()) * sum_format_.unit * magnitude / 4;
  const double last = (divisor == 1 ? 1 : 2) * rounding_(y);
  return {y, std::hypot(inherited / divisor, adding / divisor, magnitude > 0 ? last : 0)};
}

Reduced RowRules::product(const Row& row) const {
  Reduced result{1, 0};
  for (size_t i = 0; i < row.values.size(); ++i) {
    const double inherited = std::abs(result.value) * row.allowances[i];
    result.value *= row.values[i];
    result.allowance =
        std::hypot(result.allowance * row.values[i], inherited, rounding_(result.value));
  }
  return std::isfinite(result.value) ? result : Reduced{result.value, 0};
}

// Any element that could overtake the winner lends the result its allowance.
Reduced RowRules::extreme(const Row& row, double sign) {
  Reduced best{-kInfinity, 0};
  for (size_t i = 0; i < row.values.size(); ++i) {
    if (std::isnan(row.values[i])) return {kNaN, 0};
    if (sign * row.values[i] > best.value) best = {sign * row.values[i], row.allowances[i]};
  }
  const double threshold = best.value - kElementLimit * best.allowance;
  for (size_t i = 0; i < row.values.size(); ++i) {
    if (sign * row.values[i] + kElementLimit * row.allowances[i] >= threshold) {
      best.allowance = std::max(best.allowance, row.allowances[i]);
    }
  }
  return {sign * best.value, best.allowance};
}

Value result_like(const Arithmetic& arithmetic, const Value& x, const Shape& shape) {
  Value result;
  result.type = x.type;
  result.data = Tensor(x.data.type(), shape);
  if (arithmetic.track && (is_float(x.type) || x.allowance)) {
    result.allowance = Tensor(is_float(x.type) ? x.data.type() : DType::float32, shape);
  }
  return result;
}

void store(Value& result, int64_t offset, const Reduced& reduced) {
  result.data.write(offset, std::span(&reduced.value, 1));
  if (result.allowance) result.allowance.write(offset, std::span(&reduced.allowance, 1));
}

}  // namespace layerdiff
