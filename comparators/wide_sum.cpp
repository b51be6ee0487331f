#include "comparators/wide_sum.h"

#include <algorithm>

namespace layerdiff {
namespace {

/// The same number, with digits between 1/2 and 1.
WideSum normalised(WideSum x) {
  if (!std::isfinite(x.digits)) return x;
  int shift = 0;
  const long double digits = std::frexp(x.digits, &shift);
  return {digits, x.exponent + shift};
}

}  // namespace

WideSum WideSum::product(long double a, long double b) {
  const long double plain = a * b;
  const bool fits = kSmallestPlainSum < std::abs(plain) && std::abs(plain) < kLargestPlainSum;
  if (fits || a == 0 || b == 0) return {plain};
  const WideSum x = normalised({a});
  const WideSum y = normalised({b});
  return {x.digits * y.digits, x.exponent + y.exponent};
}

WideSum& WideSum::operator+=(const WideSum& other) {
  if (exponent == other.exponent) {
    digits += other.digits;
  } else if (digits == 0) {
    *this = other;
  } else if (other.digits != 0) {
    const int common = std::max(exponent, other.exponent);
    digits =
        std::ldexp(digits, exponent - common) + std::ldexp(other.digits, other.exponent - common);
    exponent = common;
  }
  return *this;
}

long double WideSum::over(const WideSum& divisor) const {
  const WideSum x = normalised(*this);
  const WideSum y = normalised(divisor);
  return std::ldexp(x.digits / y.digits, x.exponent - y.exponent);
}

long double WideSum::root() const {
  return std::ldexp(std::sqrt(std::ldexp(digits, exponent % 2)), exponent / 2);
}

}  // namespace layerdiff
