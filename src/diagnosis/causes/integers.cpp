// Rounding modes, and integers that wrap or saturate.

#include <algorithm>
#include <cmath>

#include "diagnosis/causes/site.h"
#include "diagnosis/judge/variants/variants.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/quantisers.h"
#include "ops/window.h"
#include "tensor/layout.h"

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

void suspect_width(Site& site) {
  const Value& y = site.result();
  for (const DType narrow : {DType::int32, DType::int16, DType::int8, DType::uint8}) {
    if (narrow == y.type) continue;
    const Range range = range_of(narrow);
    site.test("wrap", text("the result wraps around as ", name_of(narrow)),
              [&](const Call& c) { return c.arithmetic.exact(y.data.as(narrow).as(y.type)); });
    site.test("saturation", text("the result saturates as ", name_of(narrow)), [&](const Call& c) {
      return apply(c.arithmetic, {y},
                   real_kernel<1>([=](double x) { return std::clamp(x, range.low, range.high); }),
                   kJumps);
    });
  }
}

/// What x86's PMADDUBSW loses on [rows, depth] by [depth, columns]: it adds two uint8 by int8
/// products and saturates at 16 bits.
Tensor pair_losses(const Tensor& a, const Tensor& b) {
  const Ints x = a.ints();
  const Ints w = transposed(b, {1, 0}).ints();
  const int64_t depth = a.dim(1);
  Tensor lost(DType::float64, {a.dim(0), b.dim(1)});
  parallel_for(lost.size(), depth, [&](int64_t i) {
    const int64_t* row = &x[i / b.dim(1) * depth];
    const int64_t* column = &w[i % b.dim(1) * depth];
    int64_t sum = 0;
    for (int64_t k = 0; k + 1 < depth; k += 2) {
      const int64_t pair = row[k] * column[k] + row[k + 1] * column[k + 1];
      sum += std::clamp<int64_t>(pair, INT16_MIN, INT16_MAX) - pair;
    }
    lost.data<double>()[i] = static_cast<double>(sum);
  });
  return lost;
}

/// The same for a convolution, whose kernels take the channels of one place after another's.
Tensor conv_pair_losses(const Call& c, const Tensor& x, const Tensor& w, const Tensor& zero_point,
                        const Shape& result) {
  const Window window = window_of(c.node, x.shape(), {w.shape().begin() + 2, w.shape().end()});
  const int64_t positions = count_of(window.output);
  const int64_t places = count_of(window.kernel);
  const int64_t depth = places * x.dim(1);
  const Tensor patches = taken(x.reshaped({x.dim(0), x.dim(1), count_of(window.input)}), 2,
                               window.sources(0, positions), zero_point)
                             .reshaped({x.dim(0), x.dim(1), places, positions});
  const Tensor lost = pair_losses(
      transposed(patches, {0, 3, 2, 1}).reshaped({x.dim(0) * positions, depth}),
      transposed(w.reshaped({w.dim(0), x.dim(1), places}), {2, 1, 0}).reshaped({depth, w.dim(0)}));
  return transposed(lost.reshaped({x.dim(0), positions, w.dim(0)}), {0, 2, 1}).reshaped(result);
}

void suspect_pair_sums(Site& site) {
  const Values* x = site.codes_of(0);
  const Values* w = site.codes_of(1);
  if (x == nullptr || w == nullptr || bits_of((*x)[0].type) != 8 || (*w)[0].type != DType::int8)
    return;
  site.test(
      "saturation",
      "sums of two uint8 by int8 products saturate at 16 bits, as on x86 without VNNI",
      [&](const Call& c) {
        // Signed activations are moved up by 128 first.
        const auto as_unsigned = [&](const Tensor& t) {
          return transform(
              DType::int32,
              [shift = (*x)[0].type == DType::int8 ? 128 : 0](double q) { return q + shift; }, t);
        };
        const Tensor a = as_unsigned((*x)[0].data);
        const Tensor& b = (*w)[0].data;
        const Shape& shape = site.result().shape();
        const bool conv = site.is({"Conv"});
        const Tensor zero =
            as_unsigned(x->size() > 2 && (*x)[2] ? (*x)[2].data : Tensor::scalar(DType::int32, 0));
        const Tensor lost = conv ? conv_pair_losses(c, a, b, zero, shape)
                                 : pair_losses(a.reshaped({a.size() / a.dim(-1), a.dim(-1)}),
                                               b.reshaped({a.dim(-1), shape.back()}))
                                       .reshaped(shape);
        const Value scale =
            c.op("Mul", {(*x)[1], along_axis((*w)[1], conv ? 1 : -1, std::ssize(shape))});
        return c.op("Add",
                    {site.result(), c.op("Mul", {c.arithmetic.exact(lost, scale.type), scale})});
      });
}

/// What Qualcomm's HTP does to the second operand of a product of two activations.
void suspect_second_operand(Site& site) {
  const Values* codes = site.codes_of(1);
  if (codes == nullptr || is_float((*codes)[0].type) || (*codes)[1].data.size() != 1) return;
  const double step = (*codes)[1].data.at(0);
  if (bits_of((*codes)[0].type) == 8) {
    site.test("saturation", "the second operand's codes, less their zero point, saturate as int8",
              [&](const Call& c) {
                return site.run_with(c, 1,
                                     c.op("Clip", {c[1], c.constant(-128 * step, c[1]),
                                                   c.constant(127 * step, c[1])}));
              });
    return;
  }
  site.test(
      "low_precision", "the second operand is narrowed from 16 to 8 bits", [&](const Call& c) {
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
  if (site.is({"Conv", "MatMul"})) suspect_pair_sums(site);
  if (site.is({"MatMul"})) suspect_second_operand(site);
  if (!is_float(y.type) && y.type != DType::boolean) suspect_width(site);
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
