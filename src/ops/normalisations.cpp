// Normalisations and softmax, written as their specifications write them.

#include <algorithm>
#include <cmath>

#include "ops/movement.h"
#include "ops/registry.h"
#include "tensor/blocks.h"

namespace layerdiff {
namespace {

/// mean(x^2) - mean(x)^2 loses the bits of mean^2 / variance. Up to this ratio that is a fair trade
/// for one pass; beyond it, it is cancellation.
constexpr double kOnePassRatio = 256;

Ints axes_from(int64_t axis, int64_t rank) {
  const Ints all = iota(rank);
  return {all.begin() + resolve_axis(axis, rank), all.end()};
}

Value mean_square(const Call& c, const Value& x, const Ints& axes) {
  return c.op("ReduceMean", {c.op("Pow", {x, c.constant(2, x)})}, {{"axes", axes}});
}

Value inverse_root(const Call& c, const Value& variance) {
  const Value epsilon = c.constant(c.real("epsilon", 1e-5), variance);
  return c.op("Reciprocal", {c.op("Sqrt", {c.op("Add", {variance, epsilon})})});
}

struct Standardised {
  Value y;
  Value mean;
  Value inverse_deviation;
};

Standardised standardise(const Call& c, const Value& x, const Ints& axes) {
  const Value mean = c.op("ReduceMean", {x}, {{"axes", axes}});
  const Value centred = c.op("Sub", {x, mean});
  Value variance = mean_square(c, centred, axes);
  if (c.arithmetic.tolerances.one_pass_variance && variance.allowance) {
    const auto loosened = [](double a, double v, double square, double a_square) {
      return square > 0 ? a + 2 * a_square * std::min(1.0, kOnePassRatio * v / square) : a;
    };
    const Value raw = mean_square(c, x, axes);
    variance.allowance = transform(variance.data.type(), loosened, variance.allowance,
                                   variance.data, raw.data, raw.allowance);
  }
  const Value inverse = inverse_root(c, variance);
  return {c.op("Mul", {centred, inverse}), mean, inverse};
}

/// y * scale + bias. Many kernels fold the mean into the bias, as x * gain + (bias - mean * gain),
/// which rounds numbers of the size of mean * gain.
Value affine(const Call& c, const Standardised& s, const Value& scale, const Value& bias) {
  Value y = s.y;
  if (y.allowance) {
    const Value shift = c.op("Mul", {trusted(s.mean), trusted(s.inverse_deviation)});
    const Value slack = c.op("Expand", {shift, c.constant(y.shape())});
    const auto folded = [](double a, double b) { return std::sqrt(a * a + 2 * b * b); };
    y.allowance = transform(y.data.type(), folded, y.allowance, slack.allowance);
  }
  y = c.op("Mul", {y, scale});
  return bias ? c.op("Add", {y, bias}) : y;
}

Value per_channel(const Call& c, size_t input) {
  return along_axis(c[input], 1, std::max<int64_t>(c[0].rank(), 2));
}

Values layer_norm(const Call& c) {
  Standardised s = standardise(c, c[0], axes_from(c.integer("axis", -1), c[0].rank()));
  const Value y = affine(c, s, c[1], c.optional(2));
  if (c[0].type != DType::float64)
    s.mean.type = s.inverse_deviation.type = dtype_from_onnx(c.integer("stash_type", 1));
  return {y, s.mean, s.inverse_deviation};
}

Values rms_norm(const Call& c) {
  const Ints axes = axes_from(c.integer("axis", -1), c[0].rank());
  const Value inverse = inverse_root(c, mean_square(c, c[0], axes));
  return {c.op("Mul", {c[1], c.op("Mul", {c[0], inverse})}), inverse};
}

Values instance_norm(const Call& c) {
  return {affine(c, standardise(c, c[0], axes_from(2, c[0].rank())), per_channel(c, 1),
                 per_channel(c, 2))};
}

Values group_norm(const Call& c) {
  const int64_t groups = c.node.get<int64_t>("num_groups");
  require(groups > 0 && c[0].dim(1) % groups == 0, c[0].dim(1), " channels do not make ", groups,
          " groups");
  const Shape shape{c[0].dim(0), groups, c[0].dim(1) / groups,
                    count_of(c[0].shape(), 2, c[0].rank())};
  // Before opset 21 there is one scale for each group, not for each channel.
  const Shape parameters{groups, c.node.opset < 21 ? 1 : shape[2], 1};
  const Standardised s = standardise(c, reshaped(c[0], shape), {2, 3});
  return {
      reshaped(affine(c, s, reshaped(c[1], parameters), reshaped(c[2], parameters)), c[0].shape())};
}

Values batch_norm_in_training(const Call& c) {
  Ints axes = axes_from(1, c[0].rank());
  axes.front() = 0;
  const Standardised s = standardise(c, c[0], axes);
  const auto running = [&](size_t input, const Value& now) {
    const double momentum = c.real("momentum", 0.9);
    return c.op("Add",
                {c.op("Mul", {c[input], c.constant(momentum, c[input])}),
                 c.op("Mul", {reshaped(now, c[input].shape()), c.constant(1 - momentum, now)})});
  };
  return {affine(c, s, per_channel(c, 1), per_channel(c, 2)), running(3, s.mean),
          running(4, mean_square(c, c.op("Sub", {c[0], s.mean}), axes))};
}

Values batch_norm(const Call& c) {
  if (c.integer("training_mode", 0) != 0) return batch_norm_in_training(c);
  if (c.node.outputs.size() > 1 || c.integer("spatial", 1) == 0)
    throw Unsupported("BatchNormalization with saved statistics, or with spatial=0");
  const Value mean = per_channel(c, 3);
  const Value inverse = inverse_root(c, per_channel(c, 4));
  const Value y = c.op("Mul", {c.op("Sub", {c[0], mean}), inverse});
  return {affine(c, {y, mean, inverse}, per_channel(c, 1), per_channel(c, 2))};
}

Values lp_norm(const Call& c) {
  const Attributes axes{{"axes", Ints{c.integer("axis", -1)}}};
  const Value norm = c.op(c.integer("p", 2) == 1 ? "ReduceL1" : "ReduceL2", {c[0]}, axes);
  const Value zero = c.constant(0, norm);
  return {c.op("Where", {c.op("Equal", {trusted(norm), zero}), zero, c.op("Div", {c[0], norm})})};
}

Values lrn(const Call& c) {
  const int64_t size = c.node.get<int64_t>("size");
  require(size > 0, "size must be positive, not ", size);
  const Value& x = c[0];
  const Value squares =
      reshaped(c.op("Mul", {x, x}), {x.dim(0), 1, x.dim(1), count_of(x.shape(), 2, x.rank())});
  const Value mean = c.op("AveragePool", {squares},
                          {{"kernel_shape", Ints{size, 1}},
                           {"pads", Ints{(size - 1) / 2, 0, size / 2, 0}},
                           {"count_include_pad", int64_t{1}}});
  const Value scaled =
      c.op("Mul", {reshaped(mean, x.shape()), c.constant(c.real("alpha", 1e-4), x)});
  const Value base = c.op("Add", {scaled, c.constant(c.real("bias", 1), x)});
  return {c.op("Div", {x, c.op("Pow", {base, c.constant(c.real("beta", 0.75), x)})})};
}

Values softmax(const Call& c, bool logarithm) {
  // Before opset 13, everything from the axis on is one row.
  const Attributes axes{{"axes", c.node.opset < 13 ? axes_from(c.integer("axis", 1), c[0].rank())
                                                   : Ints{c.integer("axis", -1)}}};
  // Any shift gives the same result, so an error in the maximum does no harm.
  Value shifted = c.op("Sub", {c[0], c.op("ReduceMax", {trusted(c[0])}, axes)});
  if (shifted.allowance) {
    // A masked score has a huge allowance, yet is nowhere near mattering.
    const auto capped = [](double a, double x) { return std::min(a, std::max(1.0, -x / 64)); };
    shifted.allowance = transform(shifted.data.type(), capped, shifted.allowance, shifted.data);
  }
  const Value exponentials = c.op("Exp", {shifted});
  const Value sum = c.op("ReduceSum", {exponentials}, axes);
  if (!logarithm) return {c.op("Div", {exponentials, sum})};
  Value y = c.op("Sub", {shifted, c.op("Log", {sum})});
  if (c.arithmetic.emulation.round_steps) return {y};
  // Without the largest term's 1, the sum keeps the digits of a result near zero.
  const Value one = c.constant(1, sum);
  const Value largest =
      c.op("CastLike", {c.op("Equal", {trusted(shifted), c.constant(0, sum)}), sum});
  const Value others = c.op("ReduceSum", {c.op("Sub", {trusted(exponentials), largest})}, axes);
  const Value ties = c.op("Sub", {c.op("ReduceSum", {largest}, axes), one});
  y.data = c.op("Sub", {shifted, c.op("Log1p", {c.op("Add", {others, ties})})}).data;
  return {y};
}

Values likelihood_loss(const Call& c) {
  const Value zero = c.constant(0, c[0]);
  const Value ignored =
      c.op("Equal", {c[1], c.arithmetic.exact(
                               Tensor::list({c.integer("ignore_index", INT64_MIN)}).reshaped({}))});
  const Value classes = c.op("Where", {ignored, c.constant(0, c[1]), c[1]});
  const Value picked =
      c.op("GatherElements", {c[0], c.op("Unsqueeze", {classes, c.constant(Ints{1})})},
           {{"axis", int64_t{1}}});
  const Value weights = c.op(
      "Where", {ignored, zero, c.has(2) ? c.op("Gather", {c[2], classes}) : c.constant(1, c[0])});
  const Value losses =
      c.op("Where",
           {ignored, zero, c.op("Mul", {c.op("Neg", {reshaped(picked, c[1].shape())}), weights})});
  const std::string reduction = c.word("reduction", "mean");
  const auto total = [&](const Value& x) {
    return c.op("ReduceSum", {x}, {{"keepdims", int64_t{0}}});
  };
  if (reduction == "none") return {losses};
  return {reduction == "sum" ? total(losses) : c.op("Div", {total(losses), total(weights)})};
}

}  // namespace

void add_normalisations(Registry& ops) {
  ops["BatchNormalization"] = batch_norm;
  ops["GroupNormalization"] = group_norm;
  ops["InstanceNormalization"] = instance_norm;
  ops["LayerNormalization"] = layer_norm;
  ops["RMSNormalization"] = rms_norm;
  ops["SimplifiedLayerNormalization"] = rms_norm;
  ops["LpNormalization"] = lp_norm;
  ops["NegativeLogLikelihoodLoss"] = likelihood_loss;
  ops["LRN"] = lrn;
  ops["Softmax"] = [](const Call& c) { return softmax(c, false); };
  ops["LogSoftmax"] = [](const Call& c) { return softmax(c, true); };
}

}  // namespace layerdiff
