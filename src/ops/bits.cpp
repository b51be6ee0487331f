// Operators on the bits of integers.

#include <cstring>

#include "ops/elementwise.h"
#include "ops/movement.h"

namespace layerdiff {
namespace {

template <class Function>
Values bitwise(const Call& c, const Value& other, Function f) {
  require(!is_float(c[0].type) && !is_float(other.type), "the operands must be integers");
  const auto on_bits = [f]<class T>(T a, T b) {
    return static_cast<T>(f(static_cast<__int128>(a), static_cast<__int128>(b)));
  };
  const Value y =
      apply(c.arithmetic, {trusted(c[0]), trusted(other)}, numeric_kernel<2>(on_bits), {});
  return {is_uncertain(c[0]) || is_uncertain(other) ? unbounded(y) : y};
}

Values shift(const Call& c) {
  const bool left = c.node.get<std::string>("direction") == "LEFT";
  const int bits = bits_of(c[0].type);
  return bitwise(c, c[1], [=](__int128 x, __int128 by) -> __int128 {
    if (by < 0 || by >= bits) return left || x >= 0 ? 0 : -1;
    return left ? static_cast<__int128>(static_cast<uint64_t>(x) << by) : x >> by;
  });
}

Values bit_cast(const Call& c) {
  const Tensor x = c[0].data.as(c[0].type);
  Tensor y(dtype_from_onnx(c.node.get<int64_t>("to")), x.shape());
  require(y.byte_size() == x.byte_size(), "the two types differ in width");
  std::memcpy(y.data(), x.data(), x.byte_size());
  const Value result = c.arithmetic.exact(y);
  return {c[0].reach > 0 && is_uncertain(c[0]) ? unbounded(result) : result};
}

}  // namespace

void add_bits(Registry& ops) {
  ops["BitwiseAnd"] = [](const Call& c) { return bitwise(c, c[1], std::bit_and<>()); };
  ops["BitwiseOr"] = [](const Call& c) { return bitwise(c, c[1], std::bit_or<>()); };
  ops["BitwiseXor"] = [](const Call& c) { return bitwise(c, c[1], std::bit_xor<>()); };
  ops["BitwiseNot"] = [](const Call& c) {
    return bitwise(c, c[0], [](auto x, auto) { return ~x; });
  };
  ops["BitShift"] = shift;
  ops["BitCast"] = bit_cast;
}

}  // namespace layerdiff
