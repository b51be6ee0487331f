#include "tensor/dtype.h"

#include <array>
#include <cmath>

#include "tensor/error.h"
#include "tensor/format.h"

namespace layerdiff {
namespace {

enum class Kind : uint8_t { real, signed_integer, unsigned_integer };

struct Entry {
  DType type;
  std::string_view name;
  int bits;
  Kind kind;
};

constexpr std::array kTypes{
    Entry{DType::float32, "float32", 32, Kind::real},
    Entry{DType::float64, "float64", 64, Kind::real},
    Entry{DType::int64, "int64", 64, Kind::signed_integer},
    Entry{DType::float16, "float16", 16, Kind::real},
    Entry{DType::bfloat16, "bfloat16", 16, Kind::real},
    Entry{DType::boolean, "bool", 1, Kind::unsigned_integer},
    Entry{DType::int2, "int2", 2, Kind::signed_integer},
    Entry{DType::uint2, "uint2", 2, Kind::unsigned_integer},
    Entry{DType::int4, "int4", 4, Kind::signed_integer},
    Entry{DType::int8, "int8", 8, Kind::signed_integer},
    Entry{DType::int16, "int16", 16, Kind::signed_integer},
    Entry{DType::int32, "int32", 32, Kind::signed_integer},
    Entry{DType::uint4, "uint4", 4, Kind::unsigned_integer},
    Entry{DType::uint8, "uint8", 8, Kind::unsigned_integer},
    Entry{DType::uint16, "uint16", 16, Kind::unsigned_integer},
    Entry{DType::uint32, "uint32", 32, Kind::unsigned_integer},
    Entry{DType::uint64, "uint64", 64, Kind::unsigned_integer},
    Entry{DType::float8_e4m3fn, "float8_e4m3fn", 8, Kind::real},
    Entry{DType::float8_e4m3fnuz, "float8_e4m3fnuz", 8, Kind::real},
    Entry{DType::float8_e5m2, "float8_e5m2", 8, Kind::real},
    Entry{DType::float8_e5m2fnuz, "float8_e5m2fnuz", 8, Kind::real},
};

const Entry& entry(int64_t code) {
  for (const Entry& candidate : kTypes) {
    if (static_cast<int64_t>(candidate.type) == code) return candidate;
  }
  throw Unsupported(text("ONNX element type ", code, " is not supported"));
}

const Entry& entry(DType type) { return entry(static_cast<int64_t>(type)); }

}  // namespace

std::string_view name_of(DType type) { return entry(type).name; }

DType dtype_named(std::string_view name) {
  for (const Entry& candidate : kTypes) {
    if (candidate.name == name) return candidate.type;
  }
  throw InputError(text("element type '", name, "' is not supported"));
}

DType dtype_from_onnx(int64_t code) { return entry(code).type; }
int bits_of(DType type) { return entry(type).bits; }
size_t size_of(DType type) { return (bits_of(type) + 7) / 8; }
bool is_float(DType type) { return entry(type).kind == Kind::real; }
bool is_unsigned(DType type) { return entry(type).kind == Kind::unsigned_integer; }

Range range_of(DType type) {
  if (is_float(type)) return {-format_of(type).largest, format_of(type).largest};
  const double count = std::ldexp(1.0, bits_of(type));
  return is_unsigned(type) ? Range{0, count - 1} : Range{-count / 2, count / 2 - 1};
}

}  // namespace layerdiff
