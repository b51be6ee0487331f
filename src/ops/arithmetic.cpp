// Elementwise arithmetic and mathematical functions.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/elementwise.h"

namespace layerdiff {
namespace {

template <class T>
constexpr bool kIsReal = std::is_same_v<T, double>;

template <class T>
T multiply(T a, T b) {
  if constexpr (kIsReal<T>) {
    return a * b;
  } else {
    return static_cast<uint64_t>(a) * static_cast<uint64_t>(b);
  }
}

template <class T>
T divide(T a, T b) {
  if constexpr (!kIsReal<T>) require(b != 0, "integer division by zero");
  return a / b;
}

template <class T>
T power(T base, T exponent) {
  if constexpr (kIsReal<T>) {
    return exponent == 2 ? base * base : std::pow(base, exponent);
  } else {
    if (exponent < 0) return base == 1 || base == -1 ? power(base, -exponent) : 0;
    T result = 1;
    for (; exponent > 0; exponent /= 2, base = multiply(base, base)) {
      if (exponent % 2 == 1) result = multiply(result, base);
    }
    return result;
  }
}

Values mod(const Call& c) {
  const bool sign_of_dividend = c.integer("fmod", 0) != 0;
  const auto remainder = [sign_of_dividend]<class T>(T a, T b) {
    T r{};
    if constexpr (kIsReal<T>) {
      r = std::fmod(a, b);
    } else {
      r = a - divide(a, b) * b;
    }
    return !sign_of_dividend && r != 0 && (r < 0) != (b < 0) ? r + b : r;
  };
  constexpr Accuracy kAccuracy{.kind = Accuracy::Kind::jumps, .relative = 1, .of_input = 1};
  return {apply(c.arithmetic, {c[0], c[1]}, numeric_kernel<2>(remainder), kAccuracy)};
}

/// Folds a binary operator over any number of inputs.
Operator variadic(const Kernel& kernel, Accuracy accuracy) {
  return [=](const Call& c) -> Values {
    Value result = c[0];
    for (size_t i = 1; i < c.inputs.size(); ++i) {
      result = apply(c.arithmetic, {result, c[i]}, kernel, accuracy);
    }
    return {result};
  };
}

/// A probe a whole turn away would find the same value again, and so no allowance. A quarter of a
/// turn already moves the result by its whole size.
template <class Function>
Operator periodic(Function f) {
  return [kernel = real_kernel<1>(f)](const Call& c) -> Values {
    Value angle = c[0];
    const auto at_most_a_quarter = [](double a) { return std::min(a, std::numbers::pi / 2); };
    if (angle.allowance)
      angle.allowance = transform(angle.allowance.type(), at_most_a_quarter, angle.allowance);
    return {apply(c.arithmetic, {angle}, kernel, kApproximated)};
  };
}

Values mean(const Call& c) {
  const auto count = static_cast<double>(c.inputs.size());
  return {c.op("Div", {c.op("Sum", c.inputs), c.constant(count, c[0])})};
}

}  // namespace

void add_arithmetic(Registry& ops) {
  const Kernel add = numeric_kernel<2>([](auto a, auto b) { return a + b; });
  const auto binary = [](Accuracy accuracy, auto f) {
    return elementwise(2, numeric_kernel<2>(f), accuracy);
  };
  ops["Add"] = elementwise(2, add, kRounded);
  ops["Sub"] = binary(kRounded, [](auto a, auto b) { return a - b; });
  ops["Mul"] = binary(kRounded, [](auto a, auto b) { return multiply(a, b); });
  ops["Div"] = binary(kReciprocal, [](auto a, auto b) { return divide(a, b); });
  // Near zero a power is flat, and then steep: like a kink, it must be probed at the limit too.
  ops["Pow"] = binary({.kind = Accuracy::Kind::kinked, .relative = 4},
                      [](auto a, auto b) { return power(a, b); });
  ops["Mod"] = mod;
  ops["Sum"] = variadic(add, kRounded);
  ops["Mean"] = mean;
  // NaN wins, whichever side it is on.
  ops["Max"] =
      variadic(numeric_kernel<2>([](auto a, auto b) { return a > b || a != a ? a : b; }), kSelects);
  ops["Min"] =
      variadic(numeric_kernel<2>([](auto a, auto b) { return a < b || a != a ? a : b; }), kSelects);

  ops["Neg"] = elementwise(1, numeric_kernel<1>([](auto x) { return -x; }), {});
  ops["Abs"] = elementwise(1, numeric_kernel<1>([](auto x) { return x < 0 ? -x : x; }), kSelects);
  ops["Sign"] =
      unary(kJumps, [](double x) { return x == 0 || std::isnan(x) ? x : std::copysign(1, x); });
  ops["Floor"] = unary(kJumps, [](double x) { return std::floor(x); });
  ops["Ceil"] = unary(kJumps, [](double x) { return std::ceil(x); });
  ops["Round"] = unary(kJumps, [](double x) { return std::nearbyint(x); });

  ops["Reciprocal"] = unary(kReciprocal, [](double x) { return 1 / x; });
  ops["Sqrt"] = unary(kReciprocal, [](double x) { return std::sqrt(x); });
  ops["Exp"] = unary(kTranscendental, [](double x) { return std::exp(x); });
  ops["Log"] = unary(kApproximated, [](double x) { return std::log(x); });
  ops["Expm1"] = unary(kTranscendental, [](double x) { return std::expm1(x); });
  ops["Log1p"] = unary(kTranscendental, [](double x) { return std::log1p(x); });
  ops["Erf"] = unary(kApproximated, [](double x) { return std::erf(x); });
  ops["Sin"] = periodic([](double x) { return std::sin(x); });
  ops["Cos"] = periodic([](double x) { return std::cos(x); });
  ops["Tan"] = periodic([](double x) { return std::tan(x); });
  ops["Asin"] = unary(kApproximated, [](double x) { return std::asin(x); });
  ops["Acos"] = unary(kApproximated, [](double x) { return std::acos(x); });
  ops["Atan"] = unary(kApproximated, [](double x) { return std::atan(x); });
  ops["Sinh"] = unary(kApproximated, [](double x) { return std::sinh(x); });
  ops["Cosh"] = unary(kApproximated, [](double x) { return std::cosh(x); });
  ops["Tanh"] = unary(kApproximated, [](double x) { return std::tanh(x); });
  ops["Asinh"] = unary(kApproximated, [](double x) { return std::asinh(x); });
  ops["Acosh"] = unary(kApproximated, [](double x) { return std::acosh(x); });
  ops["Atanh"] = unary(kApproximated, [](double x) { return std::atanh(x); });
}

}  // namespace layerdiff
