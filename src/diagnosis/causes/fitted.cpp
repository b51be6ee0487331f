// Hypotheses with a number to be found: a gain, an offset, a limit, an epsilon.

#include <algorithm>
#include <cmath>

#include "comparators/statistics.h"
#include "diagnosis/causes/site.h"
#include "ops/elementwise.h"

namespace layerdiff {
namespace {

Range finite_range(const Tensor& x) {
  Range range{kInfinity, -kInfinity};
  each(
      [&](double v) {
        if (std::isfinite(v)) range = {std::min(range.low, v), std::max(range.high, v)};
      },
      x);
  return range;
}

void suspect_clipping(Site& site) {
  const Value& y = site.result();
  const Range seen = finite_range(site.suspect().actual);
  const Range wanted = finite_range(y.data);
  int64_t cut = 0;
  each([&](double v) { cut += v < seen.low || v > seen.high ? 1 : 0; }, y.data);
  // One element at the limit proves nothing: any tensor has a largest.
  int64_t at_limit = 0;
  each(
      [&](double v) {
        at_limit +=
            (v == seen.high && wanted.high > v) || (v == seen.low && wanted.low < v) ? 1 : 0;
      },
      site.suspect().actual);
  // With no element left between the limits, any tensor of the right signs would fit.
  if (cut < 2 || at_limit < 2 || cut == y.data.size() || seen.low >= seen.high) return;
  const bool low = wanted.low < seen.low;
  const std::string limits = low && wanted.high > seen.high ? text(seen.low, " and ", seen.high)
                                                            : text(low ? seen.low : seen.high);
  const bool real = is_float(y.type);
  site.test(real || y.step ? "clipping" : "saturation", "the result is clipped at " + limits,
            [&](const Call& c) {
              Value clipped = apply(c.arithmetic, {y}, real_kernel<1>([=](double v) {
                                      return std::clamp(v, seen.low, seen.high);
                                    }),
                                    kSelects);
              clipped.step = y.step;
              return clipped;
            });
}

std::string precisely(double gain) {
  constexpr double kNearOne = 0.005;  // Four digits would show too little of the difference.
  std::ostringstream stream;
  stream.precision(std::abs(gain - 1) < kNearOne ? 7 : 4);
  stream << gain;
  return stream.str();
}

}  // namespace

void suspect_fitted(Site& site) {
  const Value& y = site.result();
  if (site.is_last() && y.shape() == site.suspect().actual.shape()) suspect_clipping(site);
  if (y.step && !is_float(y.type) && site.is_last() && !site.is({"QuantizeLinear"})) {
    site.fit(
        "zero_point", [](double p) { return text("the zero point is off by ", std::round(p)); }, 0,
        4,
        [&](const Call& c, double p) {
          const Range range = range_of(y.type);
          Value moved = apply(c.arithmetic, {y}, real_kernel<1>([=](double q) {
                                return std::clamp(q + std::round(p), range.low, range.high);
                              }),
                              kJumps);
          moved.step = y.step;
          return moved;
        });
  }
  if (site.is({"QuantizeLinear"}) && site.inputs()[1].data.size() == 1) {
    site.fit(
        "zero_point", [](double p) { return text("the zero point is off by ", std::round(p)); }, 0,
        4,
        [&](const Call& c, double p) {
          return site.run_with(
              c, 0, c.op("Add", {c[0], c.constant(std::round(p) * c[1].data.at(0), c[0])}));
        });
  }
  if (!is_float(y.type)) return;

  const auto times = [](const Call& c, const Value& x, double gain) {
    return c.op("Mul", {x, c.constant(gain, x)});
  };
  site.fit(
      "gain", [](double g) { return "the result is scaled by " + precisely(g); }, 1, 0.1,
      [&](const Call& c, double g) { return times(c, y, g); });
  if (site.is({"Conv", "Gemm", "Softmax"})) {
    site.fit(
        "gain", [](double g) { return "the input is scaled by " + precisely(g); }, 1, 0.1,
        [&](const Call& c, double g) { return site.run_with(c, 0, times(c, c[0], g)); });
  }
  constexpr size_t kBias = 2;
  if (site.is({"Conv", "ConvTranspose", "Gemm"}) && site.is_constant(kBias)) {
    site.fit(
        "gain",
        [&](double g) {
          return text("the bias '", site.node().inputs[kBias], "' is scaled by ", precisely(g));
        },
        1, 0.1,
        [&](const Call& c, double g) { return site.run_with(c, kBias, times(c, c[kBias], g)); });
  }
  // A mask of 1e38 says nothing about the size of the other values.
  std::vector<double> sizes;
  for (int64_t i = 0; i < y.data.size(); i += y.data.size() / 256 | 1) {
    if (std::abs(y.data.at(i)) < kMaskSize) sizes.push_back(std::abs(y.data.at(i)));
  }
  const double typical = sizes.empty() ? 1 : std::max(std::ranges::max(sizes) / 8, 1e-6);
  site.fit(
      "zero_point", [](double p) { return text("every value is off by ", p); }, 0, typical,
      [&](const Call& c, double p) { return c.op("Add", {y, c.constant(p, y)}); });
  if (const double top = finite_range(y.data).high;
      top > 0 && !site.is({"DequantizeLinear"}) && (!site.is_last() || y.step)) {
    site.fit(
        "clipping", [](double p) { return text("the result is clipped at ", p); }, top / 3, top / 8,
        [&](const Call& c, double p) { return c.op("Min", {y, c.constant(p, y)}); });
  }
  if (site.node().op.find("Normalization") != std::string::npos) {
    const double epsilon = site.node().get<double>("epsilon", 1e-5);
    site.fit(
        "epsilon", [&](double p) { return text("epsilon is ", p, " in place of ", epsilon); },
        epsilon, 1e-3,
        [&](const Call& c, double p) { return site.run(c, c.inputs, {{"epsilon", p}}); });
  }
}

}  // namespace layerdiff
