// Conversion of runs of elements between a tensor's own type and double or int64.

#include <algorithm>
#include <functional>
#include <type_traits>

#include "tensor/blocks.h"
#include "tensor/extremes_simd.h"
#include "tensor/format.h"
#include "tensor/interrupt.h"
#include "tensor/tensor.h"

namespace layerdiff {
namespace {

/// Every value of a small float type, by bit pattern.
template <DType kType>
const float* decoded() {
  static const std::vector<float> table = [] {
    std::vector<float> values(size_t{1} << bits_of(kType));
    for (size_t bits = 0; bits < values.size(); ++bits) {
      values[bits] = static_cast<float>(decode(kType, bits));
    }
    return values;
  }();
  return table.data();
}

/// C++ leaves an out-of-range float undefined as an integer; here it saturates, and NaN is 0.
template <class To, class From>
To convert(From x) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    if (std::isnan(x)) return 0;
    if (x >= 0x1p63) {
      if (!std::is_same_v<To, uint64_t>) return static_cast<To>(INT64_MAX);
      return static_cast<To>(x >= 0x1p64 ? UINT64_MAX : static_cast<uint64_t>(x));
    }
    return static_cast<To>(x < -0x1p63 ? INT64_MIN : static_cast<int64_t>(x));
  } else {
    return static_cast<To>(x);  // NOLINT(bugprone-signed-char-misuse): int8 is a number here.
  }
}

template <class Stored>
void widen(const Stored* from, std::span<double> to) {
  map_run(std::identity(), std::ssize(to), to.data(), from);
}

/// Most integers fit 32 bits, for which every vector unit has a conversion. False if one does not.
template <class Stored>
bool narrow_small(std::span<const double> from, Stored* to) {
  const Extremes extremes = extremes_of(from);
  if (!extremes.all_finite || extremes.largest_finite > INT32_MAX) return false;
  map_run([](double x) { return static_cast<int32_t>(x); }, std::ssize(from), to, from.data());
  return true;
}

/// Calls `visit` with a value of the C++ type that stores `type`, if there is one.
template <class Visit>
bool visit_native(DType type, Visit visit) {
  switch (type) {
    case DType::float32: return visit(float{}), true;
    case DType::float64: return visit(double{}), true;
    case DType::int8: return visit(int8_t{}), true;
    case DType::int16: return visit(int16_t{}), true;
    case DType::int32: return visit(int32_t{}), true;
    case DType::int64: return visit(int64_t{}), true;
    case DType::uint8: return visit(uint8_t{}), true;
    case DType::uint16: return visit(uint16_t{}), true;
    case DType::uint32: return visit(uint32_t{}), true;
    case DType::uint64: return visit(uint64_t{}), true;
    default: return false;
  }
}

template <class T>
void read_run(const Tensor& tensor, int64_t offset, std::span<T> out) {
  const auto copy = [&]<class Stored>(Stored, auto value_of) {
    const Stored* from = tensor.data<Stored>() + offset;
    for (size_t i = 0; i < out.size(); ++i) out[i] = convert<T>(value_of(from[i]));
  };
  const auto look_up = [&](auto stored, const float* table) {
    copy(stored, [table](auto bits) { return table[bits]; });
  };
  if (visit_native(tensor.type(), [&](auto stored) { copy(stored, [](auto x) { return x; }); })) {
    return;
  }
  switch (tensor.type()) {
    case DType::boolean: return copy(uint8_t{}, [](uint8_t x) { return x != 0 ? 1 : 0; });
    case DType::uint2: return copy(uint8_t{}, [](uint8_t x) { return x & 3; });
    case DType::int2: return copy(uint8_t{}, [](uint8_t x) { return ((x & 3) ^ 2) - 2; });
    case DType::uint4: return copy(uint8_t{}, [](uint8_t x) { return x & 15; });
    case DType::int4: return copy(uint8_t{}, [](uint8_t x) { return ((x & 15) ^ 8) - 8; });
    case DType::float16: return look_up(uint16_t{}, decoded<DType::float16>());
    case DType::bfloat16: return look_up(uint16_t{}, decoded<DType::bfloat16>());
    case DType::float8_e4m3fn: return look_up(uint8_t{}, decoded<DType::float8_e4m3fn>());
    case DType::float8_e4m3fnuz: return look_up(uint8_t{}, decoded<DType::float8_e4m3fnuz>());
    case DType::float8_e5m2: return look_up(uint8_t{}, decoded<DType::float8_e5m2>());
    default: return look_up(uint8_t{}, decoded<DType::float8_e5m2fnuz>());
  }
}

template <class T>
void write_run(Tensor& tensor, int64_t offset, std::span<const T> values) {
  const DType type = tensor.type();
  const auto copy = [&]<class Stored>(Stored, auto stored_of) {
    Stored* to = tensor.data<Stored>() + offset;
    for (size_t i = 0; i < values.size(); ++i) to[i] = static_cast<Stored>(stored_of(values[i]));
  };
  const auto native = [&]<class Stored>(Stored stored) {
    copy(stored, [](T x) { return convert<Stored>(x); });
  };
  const auto encoded = [type](T x) { return encode(type, static_cast<double>(x)); };
  if (visit_native(type, native)) return;
  if (type == DType::boolean) return copy(uint8_t{}, [](T x) { return x != 0; });
  if (!is_float(type))
    return copy(uint8_t{},
                [mask = (1 << bits_of(type)) - 1](T x) { return convert<int64_t>(x) & mask; });
  return size_of(type) == 2 ? copy(uint16_t{}, encoded) : copy(uint8_t{}, encoded);
}

}  // namespace

void Tensor::read(int64_t offset, std::span<double> out) const {
  allow_interrupt(std::ssize(out));
  switch (type_) {
    case DType::float32: return widen(data<float>() + offset, out);
    case DType::int8: return widen(data<int8_t>() + offset, out);
    case DType::uint8: return widen(data<uint8_t>() + offset, out);
    default: return read_run(*this, offset, out);
  }
}

void Tensor::read(int64_t offset, std::span<int64_t> out) const {
  allow_interrupt(std::ssize(out));
  read_run(*this, offset, out);
}

void Tensor::write(int64_t offset, std::span<const double> values) {
  allow_interrupt(std::ssize(values));
  if (type_ == DType::float32)
    return map_run(std::identity(), std::ssize(values), data<float>() + offset, values.data());
  if (type_ == DType::int8 && narrow_small(values, data<int8_t>() + offset)) return;
  if (type_ == DType::uint8 && narrow_small(values, data<uint8_t>() + offset)) return;
  write_run(*this, offset, values);
}

void Tensor::write(int64_t offset, std::span<const int64_t> values) {
  allow_interrupt(std::ssize(values));
  write_run(*this, offset, values);
}

}  // namespace layerdiff
