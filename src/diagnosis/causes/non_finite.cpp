// A NaN that is not passed on, and NaN or Inf that a careless formula makes.

#include <cmath>

#include "diagnosis/causes/site.h"
#include "ops/elementwise.h"

namespace layerdiff {
namespace {

/// `x` with `replacement` wherever `holds`.
template <class Test>
Value replaced(Value x, Test holds, double replacement) {
  if (!x || !is_float(x.type)) return x;
  if (x.allowance) {
    x.allowance = transform(
        x.allowance.type(), [=](double v, double a) { return holds(v) ? 0 : a; }, x.data,
        x.allowance);
  }
  x.data = transform(x.data.type(), [=](double v) { return holds(v) ? replacement : v; }, x.data);
  return x;
}

template <class Test>
void test_operands(Site& site, const Cause& cause, Test holds, double replacement) {
  site.test(cause, [&](const Call& c) {
    Values operands = c.inputs;
    for (Value& operand : operands) operand = replaced(operand, holds, replacement);
    return site.run(c, operands);
  });
}

void suspect_dropped_nan(Site& site) {
  const auto is_nan = [](double x) { return std::isnan(x); };
  const auto cause = [](const std::string& how) {
    return Cause{.id = "dropped_nan", .text = "a NaN is not passed on, but " + how};
  };
  site.test(cause("gives 0"), [&](const Call&) { return replaced(site.result(), is_nan, 0); });
  test_operands(site, cause("is read as 0"), is_nan, 0);
  // A maximum, a minimum or a clamp then gives its other operand.
  test_operands(site, cause("counts as the lowest number"), is_nan, -kInfinity);
  test_operands(site, cause("counts as the highest number"), is_nan, kInfinity);
}

void suspect_infinities(Site& site) {
  const Cause cause{.id = "infinite_input",
                    .text = "an infinite input gives NaN, as if it were multiplied by zero"};
  test_operands(site, cause, [](double x) { return std::isinf(x); }, kNaN);
  test_operands(site, cause, [](double x) { return x == kInfinity; }, kNaN);
  test_operands(site, cause, [](double x) { return x == -kInfinity; }, kNaN);
}

/// The operator as its textbook formula, in which an exponential can leave the format's range.
Value by_textbook(const Site& site, const Call& c) {
  const Format format = c.arithmetic.formats.of(c[0].type);
  const Value exp = apply(c.arithmetic, {c[0]},
                          real_kernel<1>([format](double x) { return format.round(std::exp(x)); }),
                          kTranscendental);
  const auto one_more = [&] { return c.op("Add", {exp, c.constant(1, exp)}); };
  if (site.is({"Softplus"})) return c.op("Log", {one_more()});
  if (site.is({"Sigmoid"})) return c.op("Div", {exp, one_more()});
  if (site.is({"ReduceLogSumExp"})) {
    Node sum = c.node;
    sum.op = "ReduceLogSum";
    return site.run(Call{sum, c.inputs, c.arithmetic}, {exp, c.optional(1)});
  }
  const Value shares =
      c.op("Div", {exp, c.op("ReduceSum", {exp}, {{"axes", Ints{c.integer("axis", -1)}}})});
  return site.is({"Softmax"}) ? shares : c.op("Log", {shares});
}

}  // namespace

void suspect_non_finite(Site& site) {
  const bool reads_non_finite = std::ranges::any_of(
      site.inputs(), [](const Value& x) { return x && is_float(x.type) && !all_finite(x.data); });
  if (reads_non_finite) {
    suspect_dropped_nan(site);
    suspect_infinities(site);
  }
  if (all_finite(site.suspect().actual) || !is_float(site.result().type)) return;
  if (site.is({"LogSoftmax"})) {
    site.test({.id = "underflow",
               .text = "it is computed as the Log of a Softmax, whose small values become zero",
               .remedy = "write it as x - ReduceLogSumExp(x)"},
              [&](const Call& c) {
                return c.op("Log",
                            {c.arithmetic.rounded(c.op("Softmax", {c[0]}, c.node.attributes))});
              });
  }
  if (site.is({"Softplus", "Sigmoid", "ReduceLogSumExp", "Softmax", "LogSoftmax"})) {
    site.test(
        {.id = "overflow",
         .text = "the exponential of its input is taken as it is, and leaves the format's range",
         .remedy = "shift or clip this layer's input, so that its exponential stays in range"},
        [&](const Call& c) { return by_textbook(site, c); });
  }
}

}  // namespace layerdiff
