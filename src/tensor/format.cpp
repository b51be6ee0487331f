#include "tensor/format.h"

#include <array>

#include "tensor/error.h"

namespace layerdiff {
namespace {

constexpr std::array kFormats{
    Format{"fp32", DType::float32, 0x1p-24, 0x1p-126, 0x1.fffffep127, kInfinity},
    Format{"fp16", DType::float16, 0x1p-11, 0x1p-14, 65504, kInfinity},
    Format{"bf16", DType::bfloat16, 0x1p-8, 0x1p-126, 0x1.fep127, kInfinity},
    // Twice the true unit: the reference has nothing wider, so its own rounding counts too.
    Format{"fp64", DType::float64, 0x1p-52, 0x1p-1022, 0x1.fffffffffffffp1023, kInfinity},
    Format{"fp8", DType::float8_e4m3fn, 0x1p-4, 0x1p-6, 448, kNaN},
    Format{"fp8", DType::float8_e4m3fnuz, 0x1p-4, 0x1p-7, 240, kNaN},
    Format{"fp8", DType::float8_e5m2, 0x1p-3, 0x1p-14, 57344, kInfinity},
    Format{"fp8", DType::float8_e5m2fnuz, 0x1p-3, 0x1p-15, 57344, kNaN},
};

/// These spend the pattern of negative zero on their only NaN.
bool has_one_zero(DType type) {
  return type == DType::float8_e4m3fnuz || type == DType::float8_e5m2fnuz;
}

unsigned sign_bit(DType type) {
  return type == DType::float16 || type == DType::bfloat16 ? 0x8000 : 0x80;
}

/// The position of `x` among the format's non-negative values, which is also its bit pattern.
unsigned ordinal(const Format& format, double x) {
  const int binade =
      std::ilogb(std::max(x, format.smallest_normal)) - std::ilogb(format.smallest_normal);
  return static_cast<unsigned>(binade * 0.5 / format.unit + x / format.spacing(x));
}

}  // namespace

const Format& format_of(DType float_type) {
  for (const Format& format : kFormats) {
    if (format.type == float_type) return format;
  }
  throw InputError(text("expected a floating-point tensor, but got ", name_of(float_type)));
}

const Format& format_named(std::string_view name) {
  for (const Format& format : kFormats) {
    if (format.name == name && bits_of(format.type) > 8) return format;
  }
  throw InputError(text("unknown number format '", name, "': use fp32, fp16, bf16 or fp64"));
}

double decode(DType type, uint16_t bits) {
  const Format& format = format_of(type);
  const unsigned sign = sign_bit(type);
  if (has_one_zero(type) && bits == sign) return kNaN;
  const unsigned magnitude = bits & (sign - 1);
  const auto per_binade = static_cast<unsigned>(0.5 / format.unit);
  const auto binade = static_cast<int>(magnitude / per_binade);
  const unsigned fraction = magnitude % per_binade;
  const double significand = fraction + (binade > 0 ? per_binade : 0);
  double x = std::ldexp(significand * format.spacing(0), std::max(binade - 1, 0));
  if (x > format.largest) x = fraction == 0 ? format.overflow : kNaN;
  return (bits & sign) != 0 ? -x : x;
}

uint16_t encode(DType type, double x) {
  const Format& format = format_of(type);
  const unsigned sign = sign_bit(type);
  x = format.round(x);
  if (std::isnan(x)) return has_one_zero(type) ? sign : sign - 1;
  if (x == 0 && has_one_zero(type)) return 0;
  const unsigned magnitude =
      std::isinf(x) ? ordinal(format, format.largest) + 1 : ordinal(format, std::abs(x));
  return (std::signbit(x) ? sign : 0) | magnitude;
}

}  // namespace layerdiff
