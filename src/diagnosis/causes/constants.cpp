// Constants that a converter has moved into a narrower range, or out of the range.

#include "diagnosis/causes/constants.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "diagnosis/causes/site.h"
#include "ops/elementwise.h"

namespace layerdiff {
namespace {

std::string describe(const Node& node, size_t i) {
  static const std::map<std::string, Names> kRoles{
      {"BatchNormalization", {"input", "scale", "bias", "mean", "variance"}},
      {"LayerNormalization", {"input", "scale", "bias"}},
      {"InstanceNormalization", {"input", "scale", "bias"}},
      {"Conv", {"input", "weight", "bias"}},
      {"ConvTranspose", {"input", "weight", "bias"}},
      {"Gemm", {"input", "weight", "bias"}},
      {"MatMul", {"weight", "weight"}},
      {"Clip", {"input", "lower bound", "upper bound"}},
  };
  const auto roles = kRoles.find(node.op);
  const bool known = roles != kRoles.end() && i < roles->second.size();
  return text("the ", known ? roles->second[i] : "constant", " '", node.inputs[i], "'");
}

/// Each float constant that the layer reads, with its largest magnitude.
std::vector<Constant> constants_of(const Suspect& suspect, bool only_scalars) {
  const Graph& graph = suspect.replayer.graph;
  std::vector<Constant> found;
  Alteration watching;
  watching.observe = [&](size_t id, const Values& inputs, const Values&) {
    const Node& node = graph.node(id);
    if (node.has("epsilon"))
      found.push_back({text("the epsilon of ", node.name), node.get<double>("epsilon")});
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i] || !is_float(inputs[i].type) || !graph.is_static(node.inputs[i])) continue;
      if (only_scalars && inputs[i].data.size() > 1) continue;
      found.push_back({describe(node, i), largest_finite(inputs[i].data)});
    }
  };
  std::ignore = suspect.replayer.replay(suspect.layer, {}, watching);
  std::erase_if(found, [](const Constant& constant) { return constant.size == 0; });
  return found;
}

void test_limits(Site& site, size_t i, const std::string& change, double least, double most) {
  const auto clamp = [=](double x) {
    if (x == 0 || !std::isfinite(x)) return x;
    return std::copysign(std::clamp(std::abs(x), least, most), x);
  };
  site.test(kClampedByConverter, describe(site.node(), i) + change, [&](const Call& c) {
    const Tensor limited = transform(c[i].data.type(), clamp, c[i].data);
    return site.run_with(c, i, c.arithmetic.stored(limited, c[i].type));
  });
}

/// A mask of the lowest float is so near the end of the format that rounding it to a code, or to
/// fewer digits, can take it beyond.
void test_infinite(Site& site, size_t i, double largest) {
  const auto overflow = [=](double x) { return std::abs(x) == largest ? x * kInfinity : x; };
  site.test({.id = kInfiniteConstant,
             .text = text(describe(site.node(), i), " reaches ", in_full(largest),
                          ", and becomes an infinity")},
            [&](const Call& c) {
              const Tensor infinite = transform(c[i].data.type(), overflow, c[i].data);
              return site.run_with(c, i, c.arithmetic.stored(infinite, c[i].type));
            });
}

}  // namespace

std::string in_full(double x) {
  constexpr double kFiveDigits = 1e4;
  return x >= kFiveDigits && x < 10 * kFiveDigits ? text(std::lround(x)) : text(x);
}

std::optional<Constant> largest_constant(const Suspect& suspect) {
  const std::vector<Constant> all = constants_of(suspect, false);
  if (all.empty()) return std::nullopt;
  return std::ranges::max(all, {}, &Constant::size);
}

std::optional<Constant> smallest_scalar(const Suspect& suspect) {
  const std::vector<Constant> all = constants_of(suspect, true);
  if (all.empty()) return std::nullopt;
  return std::ranges::min(all, {}, &Constant::size);
}

void suspect_constants(Site& site) {
  // The defaults of onnxconverter-common, and the ends of fp16.
  const Format& half = format_of(DType::float16);
  const std::array upper_limits{1e4, half.largest};
  const std::array lower_limits{1e-7, 2 * half.underflow()};
  if (!site.node().graphs.empty()) return;
  for (size_t i = 0; i < site.inputs().size(); ++i) {
    const Value& x = site.inputs()[i];
    if (!site.is_constant(i) || !is_float(x.type)) continue;
    const double largest = largest_finite(x.data);
    double smallest = kInfinity;
    each([&](double v) { smallest = v == 0 ? smallest : std::min(smallest, std::abs(v)); }, x.data);
    if (largest > format_of(x.type).largest / 2) test_infinite(site, i, largest);
    for (const double limit : upper_limits) {
      if (largest <= limit) continue;
      test_limits(site, i,
                  text(" reaches ", in_full(largest), ", and is clamped at ", in_full(limit)), 0,
                  limit);
    }
    for (const double limit : lower_limits) {
      if (smallest < limit)
        test_limits(site, i, text(" goes down to ", smallest, ", and is raised to ", limit), limit,
                    kInfinity);
    }
  }
}

}  // namespace layerdiff
