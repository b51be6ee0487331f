#include "ops/quantisers.h"

#include <algorithm>
#include <cmath>

#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/readings.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

/// 16-bit kernels put their result together from rounded 8-bit parts.
constexpr double kStepsOf16BitKernels = 3;

Value spread_parameter(const Call& c, const Value& parameter) {
  const int64_t block = c.integer("block_size", 0);
  if (block <= 0) return along_axis(trusted(parameter), c.integer("axis", 1), c[0].rank());
  const int64_t axis = resolve_axis(c.integer("axis", 1), parameter.rank());
  Ints sources = iota(c[0].dim(axis));
  for (int64_t& source : sources) source /= block;
  return moved(trusted(parameter), [&](const Tensor& t) { return taken(t, axis, sources); });
}

/// The quantiser without its rounding. The codes stay floats, for the DequantizeLinear to undo.
Value idealised(const Call& c, const Encoding& e, const Value& quotient) {
  const Range range = range_of(e.type);
  const Quantisers mode = c.arithmetic.emulation.quantisers;
  const auto clip = [=](double x, double zero) {
    if (mode == Quantisers::clip_only) return std::clamp(x + zero, range.low, range.high);
    return (mode == Quantisers::clip_at_zero_only && zero == range.low ? std::max(x, 0.0) : x) +
           zero;
  };
  Arithmetic wide = c.arithmetic;
  wide.wide = true;
  // Adding the zero point swallows very small values.
  return apply(wide, {quotient, e.zero_point}, real_kernel<2>(clip),
               {.kind = Accuracy::Kind::kinked, .relative = 1});
}

Values quantize(const Call& c) {
  const Encoding e = encoding_of(c);
  // The quotient is an fp32 number, as in every runtime, so that exact ties stay exact.
  const auto divide = [](double x, double scale) { return double{static_cast<float>(x / scale)}; };
  Value x = c[0];
  if (x.reach == 0) x.allowance = {};
  const DType type = is_float(x.type) ? x.type : DType::float32;
  Value quotient{.type = type};
  if (c.arithmetic.track) {
    quotient = apply(c.arithmetic, {x, e.scale},
                     real_kernel<2>([](double a, double b) { return a / b; }), kRounded, type);
  }
  quotient.data = apply({}, {x, e.scale}, real_kernel<2>(divide), {}, DType::float32).data;
  if (c.arithmetic.emulation.quantisers != Quantisers::real) return {idealised(c, e, quotient)};
  if (const Requantisation slack = c.arithmetic.tolerances.requantisation;
      slack.steps > 0 && quotient.allowance) {
    const double wide = bits_of(e.type) == 16 ? 1 : 0;
    const auto loosened = [=](double a, double q) {
      return a + slack.steps / kElementLimit +
             wide * (kStepsOf16BitKernels + slack.unit * std::min(std::abs(q), 65535.0));
    };
    quotient.allowance =
        transform(quotient.allowance.type(), loosened, quotient.allowance, quotient.data);
  }

  const Range range = range_of(e.type);
  if (is_float(e.type)) {
    const Format format = format_of(e.type);
    const double limit = c.integer("saturate", 1) != 0 ? format.largest : kInfinity;
    const auto code = [=](double q, double zero) {
      return format.round(std::clamp(q + zero, -limit, limit));
    };
    Value y = apply(c.arithmetic, {quotient, e.zero_point}, real_kernel<2>(code), kJumps, e.type);
    return {as_codes(
        y, transform(DType::float32, [=](double q) { return format.spacing(q); }, y.data))};
  }
  const auto code = [=](double q, double zero) {
    return std::clamp(std::nearbyint(q) + zero, range.low, range.high);
  };
  Value y = apply(c.arithmetic, {quotient, e.zero_point}, real_kernel<2>(code), kJumps, e.type);
  if (!c.arithmetic.track) return {y};
  // No code stands for a NaN, such as that of 0/0, so any is right, here and further down.
  const auto open = [](double q, double given, double a) {
    return std::isnan(q) || given == kInfinity ? kInfinity : a;
  };
  if (!all_finite(quotient.data) || (quotient.allowance && !all_finite(quotient.allowance)))
    y.allowance = transform(DType::float32, open, quotient.data, quotient.allowance, y.allowance);
  return {as_codes(y, expanded(Tensor::scalar(DType::float32, 1), y.shape()))};
}

Values dequantize(const Call& c) {
  const Encoding e = encoding_of(c);
  const DType type = c.integer("output_dtype", 0) != 0
                         ? dtype_from_onnx(c.integer("output_dtype", 0))
                         : e.scale.type;
  Value codes = c[0];
  // With ideal quantisers the question is whether the graph still means what its float source did.
  // Codes that are left are weights, which stand for anything within half a step. The scale of a
  // bias is not fitted to it, so its codes at an end of int32 stand for anything beyond.
  if (c.arithmetic.emulation.quantisers != Quantisers::real &&
      (!is_float(codes.type) || bits_of(codes.type) == 8)) {
    const Format* format = is_float(codes.type) ? &format_of(codes.type) : nullptr;
    const Range of_bias = range_of(DType::int32);
    const auto half_step = [=](double q) {
      if (q <= of_bias.low || q >= of_bias.high) return kInfinity;
      return format != nullptr ? format->spacing(q) / 2 : 0.5;
    };
    codes.allowance = transform(DType::float32, half_step, codes.data);
  }
  const auto real = [](double q, double scale, double zero) { return (q - zero) * scale; };
  Value y =
      apply(c.arithmetic, {codes, e.scale, e.zero_point}, real_kernel<3>(real), kRounded, type);
  // The product is an fp32 number even in a wider run: an exponent of 2 must stay a whole number.
  if (type == DType::float32 && !is_float(codes.type)) y.data = y.data.as(type).as(y.data.type());
  if (!codes.allowance) y.reach = 1;
  if (codes.step) {
    y.step = transform(DType::float32, std::multiplies<>(), codes.step,
                       expanded(e.scale.data, y.shape()));
  }
  return {y};
}

Values dynamic_quantize(const Call& c) {
  const Value zero = c.constant(0, c[0]);
  const Attributes all{{"keepdims", int64_t{0}}};
  const Value low = c.op("Min", {zero, c.op("ReduceMin", {c[0]}, all)});
  const Value high = c.op("Max", {zero, c.op("ReduceMax", {c[0]}, all)});
  const bool all_zeros = high.data.at(0) == low.data.at(0);
  Value scale = all_zeros ? c.constant(1, c[0])
                          : c.op("Div", {c.op("Sub", {high, low}), c.constant(255, c[0])});
  // The formula gives zeros the scale 0, and then divides by it. Kernels take 0, 1/255 or 1.
  if (all_zeros && c.integer(kEitherReading, 0) != 0) scale.allowance = scale.data;
  const Value zero_point = c.op("QuantizeLinear", {c.op("Neg", {low}), scale});
  return {c.op("QuantizeLinear", {c[0], scale, zero_point}), scale, zero_point};
}

}  // namespace

Value as_codes(Value codes, const Tensor& step) {
  codes.step = step;
  codes.reach = kElementLimit;
  if (!codes.allowance) return codes;
  const auto typical = [](double bound, double s) {
    return bound > 0 ? kFlip * s + std::max(bound - s, 0.0) / kElementLimit : 0;
  };
  codes.allowance = transform(codes.allowance.type(), typical, codes.allowance, step);
  return codes;
}

Encoding encoding_of(const Call& c) {
  DType type = c[0].type;
  if (c.node.op.ends_with("QuantizeLinear")) {
    const int64_t stated = c.integer("output_dtype", 0);
    type = c.has(2) ? c[2].type
                    : dtype_from_onnx(stated != 0 ? stated : static_cast<int64_t>(DType::uint8));
  }
  Encoding e{
      spread_parameter(c, c[1]),
      c.has(2) ? spread_parameter(c, c[2]) : c.arithmetic.exact(Tensor::scalar(DType::int32, 0)),
      type};
  // These throw if a parameter does not fit.
  broadcast_strides(e.scale.shape(), c[0].shape());
  broadcast_strides(e.zero_point.shape(), c[0].shape());
  return e;
}

void add_quantisers(Registry& ops) {
  ops["QuantizeLinear"] = ops["com.microsoft.QuantizeLinear"] = quantize;
  ops["DequantizeLinear"] = ops["com.microsoft.DequantizeLinear"] = dequantize;
  ops["DynamicQuantizeLinear"] = dynamic_quantize;
}

}  // namespace layerdiff
