// Kernels that compute in too few bits: overflow, short sums, a lost epsilon, cancellation.

#include <algorithm>
#include <cmath>

#include "diagnosis/causes/site.h"
#include "ops/elementwise.h"
#include "ops/movement.h"

namespace layerdiff {
namespace {

/// The node in another arithmetic. Its last rounding may fall either way.
Value emulated(const Site& site, const Call& c, Arithmetic how, bool round_operands) {
  how.track = false;
  Values operands = c.inputs;
  for (Value& operand : operands) operand = round_operands ? how.rounded(operand) : operand;
  Value y = site.run(Call{c.node, operands, how}, operands);
  if (c.arithmetic.track) y.allowance = site.result().allowance;
  return y;
}

Value narrowed(const Call& c, const Value& y, const Format& format) {
  return apply(c.arithmetic, {y}, real_kernel<1>([format](double x) { return format.round(x); }),
               kJumps);
}

void suspect_format(Site& site, const Format& format) {
  Arithmetic how = site.suspect().replayer.arithmetic;
  how.formats.storage = &format;
  const std::string name(format.name);
  const bool overflows = site.suspect().judgement.excess.mismatch == Excess::Mismatch::non_finite;
  const char* id = overflows ? "overflow" : "low_precision";
  const auto cause = [&](const std::string& what) {
    return Cause{
        .id = id, .text = what + name, .remedy = remedy_for_cause("low_precision").value_or("")};
  };
  site.test(cause("the result is rounded to "),
            [&](const Call& c) { return narrowed(c, site.result(), format); });
  site.test(cause("the operands are rounded to "),
            [&](const Call& c) { return emulated(site, c, how, true); });
  site.test(cause("the layer is computed in "),
            [&](const Call& c) { return narrowed(c, emulated(site, c, how, true), format); });
  if (format.type != DType::float16 || site.node().op.find("Normalization") == std::string::npos)
    return;
  site.test({.id = "overflow",
             .text = "squares inside the kernel overflow in fp16",
             .remedy = "scale this layer's input down"},
            [&](const Call& c) {
              Arithmetic inside = how;
              inside.emulation.round_steps = inside.emulation.round_nodes = true;
              Arithmetic saturating = inside;
              saturating.emulation.saturate = true;
              const Value y = site.run(Call{c.node, c.inputs, inside}, c.inputs);
              const Value kept = site.run(Call{c.node, c.inputs, saturating}, c.inputs);
              return identical(y.data, kept.data) ? site.result() : y;
            });
}

void suspect_half_sums(Site& site) {
  Arithmetic how = site.suspect().replayer.arithmetic;
  how.formats.storage = how.formats.accumulator = &format_of(DType::float16);
  how.emulation.round_sums = true;
  for (const bool round_operands : {true, false}) {
    for (const bool round_result : {true, false}) {
      site.test("accumulation", "the running sum is rounded to fp16", [&](const Call& c) {
        const Value y = emulated(site, c, how, round_operands);
        return round_result ? narrowed(c, y, *how.formats.storage) : y;
      });
    }
  }
}

/// Which bits a one-pass variance loses depends on the order of its sums. So each row's variance is
/// read from the target, and must be off by no more than the rounding of mean(x^2).
Value with_cancelled_variance(const Site& site, const Call& c) {
  const Ints all = iota(c[0].rank());
  const bool layer = site.is({"LayerNormalization"});
  const Attributes axes{
      {"axes", Ints(all.begin() + resolve_axis(layer ? c.integer("axis", -1) : 2, c[0].rank()),
                    all.end())}};
  const auto mean = [&](const Value& x) { return c.op("ReduceMean", {x}, axes); };
  const auto product = [&](const Value& a, const Value& b) { return c.op("Mul", {a, b}); };
  const auto parameter = [&](size_t i) {
    return !c.has(i) ? c.constant(0, c[0]) : (layer ? c[i] : along_axis(c[i], 1, c[0].rank()));
  };
  const Value centred = c.op("Sub", {c[0], mean(c[0])});
  const Value basis = product(centred, parameter(1));
  const Value seen =
      c.op("Sub", {c.arithmetic.exact(site.suspect().actual, c[0].type), parameter(2)});
  Value inverse = c.op("Div", {mean(product(seen, basis)), mean(product(basis, basis))});

  const double epsilon = c.real("epsilon", 1e-5);
  const double length =
      static_cast<double>(c[0].data.size()) / static_cast<double>(inverse.data.size());
  const double reach = c.arithmetic.formats.of(c[0].type).unit * (4 + 2 * std::sqrt(length));
  constexpr double kLargeMean = 64;  // Chosen: mean(x^2) is this many variances, so 6 bits cancel.
  const auto plausible = [=](double fitted, double variance, double square) {
    // A variance that came out negative gives NaN.
    const double implied = std::isfinite(fitted) ? 1 / (fitted * fitted) - epsilon : 0;
    const bool cancels =
        square > kLargeMean * variance && std::abs(implied - variance) <= reach * square;
    return cancels ? fitted : 1 / std::sqrt(variance + epsilon);
  };
  inverse.data = transform(inverse.data.type(), plausible, inverse.data,
                           mean(product(centred, centred)).data, mean(product(c[0], c[0])).data);
  inverse.allowance = {};
  return c.op("Add", {product(basis, inverse), parameter(2)});
}

}  // namespace

void suspect_narrow_arithmetic(Site& site) {
  if (!is_float(site.result().type) || site.is({"DequantizeLinear"})) return;
  if (site.node().op.find("Normalization") != std::string::npos) {
    site.test({.id = "underflow",
               .text = text("epsilon, ", site.node().get<double>("epsilon", 1e-5),
                            ", is flushed to zero"),
               .remedy = "add epsilon to the variance with nodes of its own, or raise it"},
              [&](const Call& c) { return site.run(c, c.inputs, {{"epsilon", 0.0}}); });
  }
  if (site.is({"LayerNormalization", "InstanceNormalization"}) && site.is_last()) {
    site.test(
        "cancellation",
        "the variance is taken as mean(x^2) - mean(x)^2, which cancels on rows with a large mean",
        [&](const Call& c) { return with_cancelled_variance(site, c); });
  }
  for (const DType type : {DType::float32, DType::float16, DType::bfloat16}) {
    if (format_of(type).unit >
        site.suspect().replayer.arithmetic.formats.of(site.result().type).unit)
      suspect_format(site, format_of(type));
  }
  if (site.is({"Conv", "MatMul", "Gemm", "ReduceSum", "ReduceMean", "AveragePool",
               "GlobalAveragePool"}))
    suspect_half_sums(site);
}

}  // namespace layerdiff
