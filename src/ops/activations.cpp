#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/elementwise.h"

namespace layerdiff {
namespace {

constexpr Accuracy kScales{.kind = Accuracy::Kind::kinked, .relative = 2};
/// x times an approximated gate, whose absolute error grows with x.
constexpr Accuracy kGated{.relative = 4, .of_input = 2};

double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

/// An activation f(x, alpha, beta) whose parameters are attributes.
template <class Function>
Operator with_parameters(Accuracy accuracy, double alpha, const char* second, double beta,
                         Function f) {
  return [=](const Call& c) -> Values {
    const auto bound = [f, a = c.real("alpha", alpha), b = c.real(second, beta)](double x) {
      return f(x, a, b);
    };
    return {apply(c.arithmetic, {c[0]}, real_kernel<1>(bound), accuracy)};
  };
}

template <class Function>
Operator with_alpha(Accuracy accuracy, double alpha, Function f) {
  return with_parameters(accuracy, alpha, "", 0,
                         [f](double x, double a, double) { return f(x, a); });
}

Values clip(const Call& c) {
  Value result = c[0];
  if (c.node.has("min")) result = c.op("Max", {result, c.constant(c.real("min", 0), result)});
  if (c.node.has("max")) result = c.op("Min", {result, c.constant(c.real("max", 0), result)});
  if (c.has(1)) result = c.op("Max", {result, c[1]});
  if (c.has(2)) result = c.op("Min", {result, c[2]});
  return {result};
}

Values gelu(const Call& c) {
  const auto exact = [](double x) { return x / 2 * std::erfc(-x / std::numbers::sqrt2); };
  const auto with_tanh = [](double x) {
    return x * sigmoid(2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x));
  };
  const bool approximate = c.word("approximate", "none") == "tanh";
  return {apply(c.arithmetic, {c[0]},
                approximate ? real_kernel<1>(with_tanh) : real_kernel<1>(exact), kGated)};
}

}  // namespace

void add_activations(Registry& ops) {
  constexpr Accuracy kHard{.kind = Accuracy::Kind::kinked, .relative = 2, .absolute = 1};
  ops["Relu"] = elementwise(1, numeric_kernel<1>([](auto x) { return x < 0 ? 0 : x; }), kSelects);
  ops["PRelu"] = elementwise(
      2, numeric_kernel<2>([](auto x, auto slope) { return x < 0 ? x * slope : x; }), kScales);
  ops["LeakyRelu"] =
      with_alpha(kScales, 0.01, [](double x, double a) { return x < 0 ? a * x : x; });
  ops["ThresholdedRelu"] = with_alpha(kJumps, 1, [](double x, double a) { return x > a ? x : 0; });
  ops["Clip"] = clip;
  ops["Sigmoid"] = unary(kApproximated, [](double x) { return sigmoid(x); });
  ops["Softplus"] = unary(kApproximated, [](double x) { return softplus(x); });
  ops["Softsign"] = unary(kTranscendental, [](double x) { return x / (1 + std::abs(x)); });
  ops["Elu"] = with_alpha(kApproximated, 1,
                          [](double x, double a) { return x < 0 ? a * std::expm1(x) : x; });
  ops["Celu"] = with_alpha(kApproximated, 1,
                           [](double x, double a) { return x < 0 ? a * std::expm1(x / a) : x; });
  ops["Selu"] = with_parameters(
      kApproximated, 1.6732632423543772, "gamma", 1.0507009873554805,
      [](double x, double a, double gamma) { return gamma * (x <= 0 ? a * std::expm1(x) : x); });
  ops["HardSigmoid"] = with_parameters(kHard, 0.2, "beta", 0.5, [](double x, double a, double b) {
    return std::clamp(a * x + b, 0.0, 1.0);
  });
  ops["HardSwish"] = unary({.kind = Accuracy::Kind::kinked, .relative = 2, .of_input = 1},
                           [](double x) { return x * std::clamp(x / 6 + 0.5, 0.0, 1.0); });
  ops["Swish"] = with_alpha(kGated, 1, [](double x, double a) { return x * sigmoid(a * x); });
  ops["Mish"] = unary(kGated, [](double x) { return x * std::tanh(softplus(x)); });
  ops["Gelu"] = gelu;
}

}  // namespace layerdiff
