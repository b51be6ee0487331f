#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <string_view>

#include "tensor/dtype.h"

namespace layerdiff {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

/// A binary floating-point number format.
struct Format {
  std::string_view name;
  DType type;
  double unit;  ///< Unit roundoff: the largest relative error of one rounding.
  double smallest_normal;
  double largest;
  double overflow;  ///< What a value beyond `largest` becomes: infinity, or NaN if there is none.

  /// The distance between neighbouring values near `x`.
  [[nodiscard]] double spacing(double x) const {
    constexpr uint64_t kExponent = 0x7ff0000000000000;
    const auto binade = std::bit_cast<double>(std::bit_cast<uint64_t>(x) & kExponent);
    return 2 * unit * std::min(std::max(binade, smallest_normal), largest);
  }

  /// Rounds to nearest, ties to even. Adding a number whose last bit is worth one spacing makes
  /// the hardware do it, without a branch.
  [[nodiscard]] double round(double x) const {
    return type == DType::float64 ? x : round_narrow(x);
  }

  /// The same for any format but float64.
  [[nodiscard]] double round_narrow(double x) const {
    const double shifter = spacing(x) * 0x1.8p52;
    const double rounded = (x + shifter) - shifter;
    return std::copysign(std::abs(rounded) > largest ? overflow : rounded, x);
  }

  /// The largest error of rounding a subnormal.
  [[nodiscard]] double underflow() const { return smallest_normal * unit; }
};

const Format& format_of(DType float_type);
/// Accepts "fp64", "fp32", "fp16" and "bf16".
const Format& format_named(std::string_view name);

/// Bit patterns of the formats of 16 bits or fewer.
double decode(DType type, uint16_t bits);
uint16_t encode(DType type, double x);

}  // namespace layerdiff
