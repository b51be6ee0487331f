// Comparisons, Boolean operators and Where.

#include <cmath>

#include "ops/elementwise.h"

namespace layerdiff {
namespace {

template <class Function>
Operator predicate(Function f) {
  return elementwise(2, numeric_kernel<2>(f), kJumps, DType::boolean);
}

/// Probing finds a jump, but can step over the single point at which two floats are equal.
Values equal(const Call& c) {
  if (is_float(c[0].type) && (c[0].allowance || c[1].allowance)) {
    return {c.op("And", {c.op("GreaterOrEqual", c.inputs), c.op("LessOrEqual", c.inputs)})};
  }
  return predicate([](auto a, auto b) { return a == b; })(c);
}

Values where(const Call& c) {
  const auto choose = [](auto a, auto b, auto condition) { return condition > 0 ? a : b; };
  return {apply(c.arithmetic, {c[1], c[2], c[0]}, numeric_kernel<3>(choose), {})};
}

Values is_inf(const Call& c) {
  const bool negative = c.integer("detect_negative", 1) != 0;
  const bool positive = c.integer("detect_positive", 1) != 0;
  const auto test = [=](double x) { return std::isinf(x) && (x < 0 ? negative : positive); };
  return {apply(c.arithmetic, {c[0]}, real_kernel<1>(test), kJumps, DType::boolean)};
}

}  // namespace

void add_logic(Registry& ops) {
  ops["Equal"] = equal;
  ops["Greater"] = predicate([](auto a, auto b) { return a > b; });
  ops["GreaterOrEqual"] = predicate([](auto a, auto b) { return a >= b; });
  ops["Less"] = predicate([](auto a, auto b) { return a < b; });
  ops["LessOrEqual"] = predicate([](auto a, auto b) { return a <= b; });
  // "> 0" rather than "!= 0", so that probing an uncertain truth value flips it either way.
  ops["And"] = predicate([](auto a, auto b) { return a > 0 && b > 0; });
  ops["Or"] = predicate([](auto a, auto b) { return a > 0 || b > 0; });
  ops["Xor"] = predicate([](auto a, auto b) { return (a > 0) != (b > 0); });
  ops["Not"] = unary(kJumps, [](double x) { return x <= 0; });
  ops["IsNaN"] = elementwise(1, real_kernel<1>([](double x) { return std::isnan(x); }), kJumps,
                             DType::boolean);
  ops["IsInf"] = is_inf;
  ops["Where"] = where;
}

}  // namespace layerdiff
