// Rounding modes, and codes that wrap or saturate.

#include <algorithm>
#include <cmath>

#include "diagnosis/causes/site.h"
#include "diagnosis/judge/variants/variants.h"
#include "ops/elementwise.h"
#include "ops/quantisers.h"

namespace layerdiff {
namespace {

struct Mode {
  const char* name;
  double (*round)(double);
};

constexpr std::array kModes{
    Mode{"down", [](double x) { return std::floor(x); }},
    Mode{"towards zero", [](double x) { return std::trunc(x); }},
    Mode{"up", [](double x) { return std::ceil(x); }},
    Mode{"halves away from zero", [](double x) { return std::round(x); }},
    Mode{"halves up", [](double x) { return std::floor(x + 0.5); }},
    Mode{"halves to even", [](double x) { return std::nearbyint(x); }},
};

double wrapped(double x, const Range& range) {
  const double period = range.high - range.low + 1;
  return x - period * std::floor((x - range.low) / period);
}

void suspect_quantiser(Site& site) {
  const auto quantise = [&](const Call& c,
                            const std::function<double(double, double, Range)>& code) {
    const Encoding e = encoding_of(c);
    const Range range = range_of(e.type);
    Value y = apply(c.arithmetic, {c.op("Div", {c[0], e.scale}), e.zero_point},
                    real_kernel<2>([&](double q, double zero) { return code(q, zero, range); }),
                    kJumps, e.type);
    return as_codes(y, site.result().step);
  };
  for (const Mode& mode : kModes) {
    site.test("rounding", text("the quantiser rounds ", mode.name), [&](const Call& c) {
      return quantise(c, [&](double q, double zero, Range r) {
        return std::clamp(mode.round(q) + zero, r.low, r.high);
      });
    });
  }
  site.test(
      "wrap", "codes beyond the range wrap around in place of saturating", [&](const Call& c) {
        return quantise(
            c, [](double q, double zero, Range r) { return wrapped(std::nearbyint(q) + zero, r); });
      });
}

/// What Qualcomm's HTP does to the second operand of a product of two activations.
void suspect_second_operand(Site& site) {
  const Values* codes = site.codes_of(1);
  if (codes == nullptr || is_float((*codes)[0].type) || (*codes)[1].data.size() != 1) return;
  const double step = (*codes)[1].data.at(0);
  if (bits_of((*codes)[0].type) == 8) {
    site.test({.id = "saturation",
               .text = "the second operand's codes, less their zero point, saturate as int8",
               .remedy = "quantise the second operand symmetrically"},
              [&](const Call& c) {
                return site.run_with(c, 1,
                                     c.op("Clip", {c[1], c.constant(-128 * step, c[1]),
                                                   c.constant(127 * step, c[1])}));
              });
    return;
  }
  site.test(
      {.id = "low_precision",
       .text = "the second operand is narrowed from 16 to 8 bits",
       .remedy = "keep this layer in float, or narrow the range of its second operand"},
      [&](const Call& c) {
        Arithmetic inexact = c.arithmetic;
        inexact.tolerances.requantisation = kMultiplier;
        const Call converter{c.node, c.inputs, inexact};
        const Value scale = c.constant(257 * step, c[1]);
        const Value zero = c.arithmetic.exact(Tensor::scalar(DType::int32, 0));
        return site.run_with(
            c, 1,
            c.op("DequantizeLinear", {converter.op("QuantizeLinear", {c[1], scale, zero}), scale}));
      });
}

}  // namespace

void suspect_integers(Site& site) {
  const Value& y = site.result();
  if (site.is({"QuantizeLinear"}) && !is_float(y.type)) suspect_quantiser(site);
  if (site.is({"MatMul"})) suspect_second_operand(site);
  const bool divides = site.is({"Div"}) && !is_float(y.type);
  if (!divides && !site.is({"Round", "Floor", "Ceil"}) && !(site.is({"Cast"}) && !is_float(y.type)))
    return;
  for (const Mode& mode : kModes) {
    site.test("rounding", text("it rounds ", mode.name), [&](const Call& c) {
      const auto round = [&](double x, double divisor) { return mode.round(x / divisor); };
      return apply(c.arithmetic, {c[0], divides ? c[1] : c.constant(1, c[0])},
                   real_kernel<2>(round), kJumps, y.type);
    });
  }
}

}  // namespace layerdiff
