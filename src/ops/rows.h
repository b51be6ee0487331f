// Reducing a row of numbers to one, with its allowance. Reductions and pooling share these rules.
#pragma once

#include <span>

#include "ops/number_rules.h"

namespace layerdiff {

struct Row {
  std::span<const double> values;
  std::span<const double> allowances;  ///< Zeros where there are none.
};

struct Reduced {
  double value = 0;
  double allowance = 0;
};

class RowRules {
 public:
  RowRules(const Arithmetic& arithmetic, DType type);

  /// The sum over `divisor`.
  [[nodiscard]] Reduced sum(const Row& row, double divisor = 1) const;
  [[nodiscard]] Reduced product(const Row& row) const;
  /// The largest value, or with `sign` -1 the smallest.
  [[nodiscard]] static Reduced extreme(const Row& row, double sign = 1);

 private:
  Rounding rounding_;
  const Format& sum_format_;
  bool round_sums_;
};

/// An uninitialised result of the type of `x`, with an allowance if those are tracked.
Value result_like(const Arithmetic& arithmetic, const Value& x, const Shape& shape);
void store(Value& result, int64_t offset, const Reduced& reduced);

}  // namespace layerdiff
