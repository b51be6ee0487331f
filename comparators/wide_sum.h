#pragma once

#include <cmath>

namespace layerdiff {

// A double spans 1e-308 to 1e308. These leave room for the terms of a sum, and for sums of sums.
inline constexpr double kSmallestPlainSum = 1e-250;
inline constexpr double kLargestPlainSum = 1e290;

/// A sum of products of doubles: digits * 2^exponent.
///
/// Float64 tensors can have squares that no double holds, and on Apple silicon and Windows a long
/// double is only a double. The exponent is 0 until such a square is added.
struct WideSum {
  long double digits = 0;
  int exponent = 0;

  static WideSum product(long double a, long double b);

  WideSum& operator+=(const WideSum& other);
  /// It may overflow or vanish. A quotient or a root that a double holds does neither.
  operator long double() const { return std::ldexp(digits, exponent); }
  [[nodiscard]] long double over(const WideSum& divisor) const;
  [[nodiscard]] long double root() const;
};

}  // namespace layerdiff
