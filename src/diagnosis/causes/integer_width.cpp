// Integers that saturate, or that are computed in fewer bits than they have.

#include <algorithm>
#include <cmath>

#include "diagnosis/causes/site.h"
#include "ops/elementwise.h"

namespace layerdiff {
namespace {

bool is_integer(const Value& x) { return x && !is_float(x.type) && x.type != DType::boolean; }

Value clamped(const Call& c, const Value& x, const Range& range, DType type) {
  const auto clamp = [=](double v) { return std::clamp(v, range.low, range.high); };
  return apply(c.arithmetic, {x}, real_kernel<1>(clamp), kJumps, type);
}

Value wrapped(const Call& c, const Value& x, DType narrow) {
  return c.arithmetic.exact(x.data.as(narrow).as(x.type));
}

/// The node on operands whose integers have each been through `change`.
Value run_changed(const Site& site, const Call& c,
                  const std::function<Value(const Value&)>& change) {
  Values operands = c.inputs;
  for (Value& operand : operands) operand = is_integer(operand) ? change(operand) : operand;
  return site.run(c, operands);
}

/// The result before it wraps around. Float64 holds it well enough to tell where it saturates.
Value unwrapped(const Site& site, const Call& c) {
  Values operands = c.inputs;
  const size_t count = c.node.op.starts_with("Reduce") || site.is({"CumSum"}) ? 1 : operands.size();
  for (size_t i = 0; i < count; ++i) operands[i] = c.arithmetic.exact(c[i].data, DType::float64);
  return site.is({"Cast"}) ? operands[0] : site.run(c, operands);
}

void suspect_own_range(Site& site) {
  if (!site.is({"Add", "Sub", "Mul", "Neg", "Abs", "Pow", "Cast", "MatMul", "CumSum", "ReduceSum",
                "ReduceProd", "ReduceSumSquare", "ReduceL1"}))
    return;
  const DType type = site.result().type;
  site.test(
      "saturation",
      text("the result stops at the ends of ", name_of(type), ", where it should wrap around"),
      [&](const Call& c) { return clamped(c, unwrapped(site, c), range_of(type), type); });
}

void suspect_narrow_result(Site& site) {
  const Value& y = site.result();
  for (const DType narrow : {DType::int32, DType::int16, DType::int8, DType::uint8}) {
    if (narrow == y.type) continue;
    const std::string remedy =
        text("keep this layer's values within the range of ", name_of(narrow));
    site.test({.id = "wrap",
               .text = text("the result wraps around as ", name_of(narrow)),
               .remedy = remedy},
              [&](const Call& c) { return wrapped(c, y, narrow); });
    site.test({.id = "saturation",
               .text = text("the result saturates as ", name_of(narrow)),
               .remedy = remedy},
              [&](const Call& c) { return clamped(c, y, range_of(narrow), y.type); });
  }
}

/// What x86's conversion of a float gives for a number that does not fit.
void suspect_conversion(Site& site) {
  const Range range = range_of(DType::int32);
  site.test({.id = "wrap",
             .text = "a result beyond the range of int32 becomes the lowest int32",
             .remedy = "keep this layer's values within the range of int32"},
            [&](const Call& c) {
              const auto convert = [=](double x) {
                return x < range.low || x > range.high ? range.low : x;
              };
              return apply(c.arithmetic, {site.result()}, real_kernel<1>(convert), kJumps);
            });
}

void suspect_32_bits(Site& site) {
  constexpr const char* kRemedy = "keep this layer's values within the range of int32";
  const auto cause = [&](const char* id, const char* what) {
    return Cause{.id = id, .text = what, .remedy = kRemedy};
  };
  site.test(cause("wrap", "the lower 32 bits of 64-bit integers are read as a signed number"),
            [&](const Call& c) {
              const auto cut = [&](const Value& x) { return wrapped(c, x, DType::int32); };
              const Value y = run_changed(site, c, cut);
              return is_integer(y) ? cut(y) : y;
            });
  site.test(cause("saturation", "64-bit integers are clamped to 32 bits"), [&](const Call& c) {
    const auto clamp = [&](const Value& x) {
      return clamped(c, x, range_of(DType::int32), x.type);
    };
    const Value y = run_changed(site, c, clamp);
    return is_integer(y) ? clamp(y) : y;
  });
  if (!site.is({"Clip", "Min", "Max", "ReduceMin", "ReduceMax"})) return;
  // Flipping bit 31 turns the order of unsigned halves into that of signed ones.
  site.test(cause("wrap", "the lower halves of 64-bit integers are compared as signed numbers"),
            [&](const Call& c) {
              const auto flipped = [&](const Value& x) {
                return c.op("BitwiseXor", {x, c.constant(0x1p31, x)});
              };
              if (!c.node.op.starts_with("Reduce")) return flipped(run_changed(site, c, flipped));
              return flipped(site.run_with(c, 0, flipped(c[0])));
            });
}

/// A remainder as float kernels take it, with each step rounded.
Value float_remainder(const Call& c) {
  const bool truncates = c.integer("fmod", 0) != 0;
  const Format format = format_of(DType::float32);
  const auto remainder = [=](double a, double b) {
    const double quotient = format.round(format.round(a) / format.round(b));
    const double whole = truncates ? std::trunc(quotient) : std::floor(quotient);
    return format.round(format.round(a) - format.round(whole * format.round(b)));
  };
  return apply(c.arithmetic, {c[0], c[1]}, real_kernel<2>(remainder), kJumps);
}

void suspect_float32(Site& site) {
  const Cause cause{.id = "low_precision",
                    .text = "integers are computed in float32, which holds only 24 bits of them",
                    .remedy = "keep this layer's integers below 2^24, or compute it on the host"};
  const auto through_float = [](const Call& c, const Value& x) {
    return is_integer(x) ? c.arithmetic.exact(x.data.as(DType::float32).as(x.type)) : x;
  };
  site.test(cause, [&](const Call& c) {
    return through_float(c,
                         run_changed(site, c, [&](const Value& x) { return through_float(c, x); }));
  });
  if (site.is({"Mod"})) site.test(cause, float_remainder);
  if (!site.is({"Div", "Pow", "MatMul", "Sum"})) return;
  site.test(cause, [&](const Call& c) {
    const Value y = run_changed(
        site, c, [&](const Value& x) { return c.arithmetic.exact(x.data, DType::float32); });
    return c.arithmetic.exact(y.data.as(site.result().type));
  });
}

}  // namespace

void suspect_integer_width(Site& site) {
  const Value& y = site.result();
  if (is_integer(y)) {
    suspect_own_range(site);
    suspect_narrow_result(site);
    suspect_conversion(site);
  }
  const auto reads_beyond = [&](double limit) {
    return std::ranges::any_of(site.inputs(), [&](const Value& x) {
      return is_integer(x) && largest_finite(x.data) > limit;
    });
  };
  constexpr double kWholeInFloat32 = 0x1p24;
  if (!site.node().graphs.empty()) return;  // A Loop's count is not to be changed.
  if (reads_beyond(range_of(DType::int32).high)) suspect_32_bits(site);
  if (reads_beyond(kWholeInFloat32) || (is_integer(y) && largest_finite(y.data) > kWholeInFloat32))
    suspect_float32(site);
}

}  // namespace layerdiff
