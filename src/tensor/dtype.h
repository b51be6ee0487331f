#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace layerdiff {

/// Element types, numbered as in ONNX. An element of 2 or 4 bits takes the low bits of one byte.
enum class DType : uint8_t {
  float32 = 1,
  uint8 = 2,
  int8 = 3,
  uint16 = 4,
  int16 = 5,
  int32 = 6,
  int64 = 7,
  boolean = 9,
  float16 = 10,
  float64 = 11,
  uint32 = 12,
  uint64 = 13,
  bfloat16 = 16,
  float8_e4m3fn = 17,
  float8_e4m3fnuz = 18,
  float8_e5m2 = 19,
  float8_e5m2fnuz = 20,
  uint4 = 21,
  int4 = 22,
  uint2 = 25,
  int2 = 26,
};

/// The name that NumPy and ml_dtypes give the type.
std::string_view name_of(DType type);
DType dtype_named(std::string_view name);
DType dtype_from_onnx(int64_t code);

int bits_of(DType type);
size_t size_of(DType type);
bool is_float(DType type);
bool is_unsigned(DType type);

struct Range {
  double low = 0;
  double high = 0;
};

/// The finite values that the type can hold.
Range range_of(DType type);

}  // namespace layerdiff
