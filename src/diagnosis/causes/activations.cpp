// An activation replaced by a cheaper one, or left out.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "diagnosis/causes/site.h"
#include "ops/elementwise.h"

namespace layerdiff {
namespace {

struct StandIn {
  std::string_view op;
  const char* name;
  double (*function)(double);
};

/// Twice the normal distribution function, less one, as Gelu's tanh form has it.
double tanh_gate(double x) {
  return std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x));
}

constexpr std::array kStandIns{
    StandIn{"Gelu", "its tanh form", [](double x) { return x * (1 + tanh_gate(x)) / 2; }},
    StandIn{"Gelu", "its erf form",
            [](double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }},
    StandIn{"Gelu", "x sigmoid(1.702 x)", [](double x) { return x * sigmoid(1.702 * x); }},
    StandIn{"Gelu", "Relu", [](double x) { return std::max(x, 0.0); }},
    StandIn{"Erf", "the tanh form of Gelu",
            [](double x) { return tanh_gate(std::numbers::sqrt2 * x); }},
    StandIn{"Erf", "the sigmoid form of Gelu",
            [](double x) { return 2 * sigmoid(1.702 * std::numbers::sqrt2 * x) - 1; }},
    StandIn{"Erf", "tanh", [](double x) { return std::tanh(x); }},
    StandIn{"Erf", "tanh with its slope",
            [](double x) { return std::tanh(2 * std::numbers::inv_sqrtpi * x); }},
    StandIn{"Sigmoid", "a hard sigmoid of slope 1/5",
            [](double x) { return std::clamp(x / 5 + 0.5, 0.0, 1.0); }},
    StandIn{"Sigmoid", "a hard sigmoid of slope 1/6",
            [](double x) { return std::clamp(x / 6 + 0.5, 0.0, 1.0); }},
    StandIn{"Sigmoid", "a hard sigmoid of slope 1/4",
            [](double x) { return std::clamp(x / 4 + 0.5, 0.0, 1.0); }},
    StandIn{"HardSigmoid", "a sigmoid", sigmoid},
    StandIn{"HardSigmoid", "one of slope 1/5",
            [](double x) { return std::clamp(x / 5 + 0.5, 0.0, 1.0); }},
    StandIn{"HardSwish", "x sigmoid(x)", [](double x) { return x * sigmoid(x); }},
    StandIn{"Swish", "HardSwish", [](double x) { return x * std::clamp(x / 6 + 0.5, 0.0, 1.0); }},
    StandIn{"Tanh", "a hard tanh", [](double x) { return std::clamp(x, -1.0, 1.0); }},
    StandIn{"Tanh", "a rational function",
            [](double x) { return std::clamp(x * (27 + x * x) / (27 + 9 * x * x), -1.0, 1.0); }},
    StandIn{"Softplus", "Relu", [](double x) { return std::max(x, 0.0); }},
    StandIn{"LeakyRelu", "Relu", [](double x) { return std::max(x, 0.0); }},
};

}  // namespace

void suspect_activations(Site& site) {
  for (const StandIn& stand_in : kStandIns) {
    if (stand_in.op != site.node().op) continue;
    site.test("approximation", text(stand_in.op, " is computed as ", stand_in.name),
              [&](const Call& c) {
                return apply(c.arithmetic, {c[0]}, real_kernel<1>(stand_in.function),
                             {.relative = 4, .absolute = 4, .of_input = 2});
              });
  }
  if (site.is({"Relu", "Clip", "LeakyRelu", "PRelu", "Sigmoid", "Tanh", "Gelu", "HardSwish"})) {
    site.test("missing_activation", text(site.node().op, " is not applied"),
              [](const Call& c) { return c[0]; });
  }
}

}  // namespace layerdiff
