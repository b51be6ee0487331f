#include "diagnosis/fixed_point.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "comparators/metrics.h"
#include "diagnosis/correspondence.h"
#include "diagnosis/tapping.h"
#include "ops/movement.h"
#include "ops/registry.h"
#include "runtime/quantise.h"
#include "tensor/blocks.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

/// Non-linear functions come from tables that are about as exact as fp16.
constexpr double kTableUnit = 0x1p-10;

bool any_node(const Graph& graph, const Layer& layer, bool (*holds)(const Node&)) {
  return std::ranges::any_of(layer.nodes, [&](size_t id) { return holds(graph.node(id)); });
}

bool is_tabled(const Node& node) {
  static const NameSet kOps{"Sqrt", "Reciprocal", "Div",       "Pow",        "Exp",
                            "Log",  "Sigmoid",    "Tanh",      "Erf",        "Gelu",
                            "Elu",  "Softmax",    "HardSwish", "LogSoftmax", "Softplus"};
  return kOps.contains(node.op);
}

bool normalises(const Node& node) { return node.op.ends_with("Normalization"); }

bool has_16_bit_codes(const Graph& graph, const Layer& layer) {
  return std::ranges::any_of(layer.nodes, [&](size_t id) {
    const Node& node = graph.node(id);
    const auto zero = graph.constants().find(node.inputs.size() > 2 ? node.inputs[2] : "");
    return is_quantiser(node) && zero != graph.constants().end() &&
           bits_of(zero->second.type()) == 16;
  });
}

/// The multiplier scales the codes before their zero point is taken off. In steps of the result,
/// its error grows with how much finer those are than the operand's.
double error_from_zero_points(const Graph& graph, const Layer& layer) {
  constexpr double kMost = 4;
  double operand = 0;
  double result = kInfinity;
  for (const size_t id : layer.nodes) {
    const Node& node = graph.node(id);
    if (!is_quantiser(node) && !is_dequantiser(node)) continue;
    const auto scale = graph.constants().find(node.inputs.at(1));
    if (scale == graph.constants().end() || scale->second.size() != 1) continue;
    if (is_quantiser(node)) result = scale->second.at(0);
    if (std::ranges::binary_search(layer.inputs, node.inputs[0]))
      operand = std::max(operand, scale->second.at(0));
  }
  return std::min(128 * kMultiplier.unit * operand / result, kMost);
}

/// The multiplier arrays take signed weights. A channel whose codes, less the zero point, do not
/// fit in int8 is scaled down and rounded again.
void requantise_weights(const Replayer& replayer, const Layer& layer, Liberty& liberty) {
  const Graph& graph = replayer.graph;
  for (const size_t id : layer.nodes) {
    const Node& node = graph.node(id);
    if (!is_dequantiser(node) || !graph.is_static(node.outputs[0])) continue;
    const auto axis = channel_axis(graph, node.outputs[0]);
    const auto codes = graph.constants().find(node.inputs[0]);
    if (!axis || codes == graph.constants().end() || bits_of(codes->second.type()) != 8 ||
        is_float(codes->second.type()) || codes->second.rank() < 2)
      continue;
    const auto is_constant = [&](const auto& name) { return graph.constants().contains(name); };
    if (!std::ranges::all_of(node.inputs, is_constant)) continue;
    const Values operands = Frame(graph, liberty.how).inputs_of(node);
    const Call c{node, operands, liberty.how};
    const Value& scale = c[1];
    if (scale.data.size() != 1) continue;
    Value weights = replayer.interpreter.run(node, c.inputs, liberty.how).front();
    Ints others = iota(weights.rank());
    others.erase(others.begin() + resolve_axis(*axis, weights.rank()));
    const double step = scale.data.at(0);
    const Tensor steps = expanded(
        transform(
            weights.data.type(),
            [=](double low, double high) { return std::max({low / -128, high / 127, step}); },
            c.op("ReduceMin", {weights, c.constant(others)}).data,
            c.op("ReduceMax", {weights, c.constant(others)}).data),
        weights.shape());
    const double unchanged = 1.001 * step;
    if (largest_finite(steps) < unchanged) continue;
    // Next to a tie, the hardware may round the other way.
    const auto slack = [=](double w, double s) {
      return s > unchanged && std::abs(std::remainder(w, s)) > 0.48 * s ? s / 2 : 0;
    };
    const auto rounded = [](double w, double s) { return std::round(w / s) * s; };
    weights.allowance = transform(weights.data.type(), slack, weights.data, steps);
    weights.data = transform(weights.data.type(), rounded, weights.data, steps);
    weights.reach = kElementLimit;
    liberty.alteration.values[node.outputs[0]] = weights;
    liberty.note = "weights rounded again to be symmetric";
  }
}

/// A fused kernel skips the quantisers inside it.
std::optional<Liberty> without_inner_quantisers(const Replayer& replayer, const Layer& layer,
                                                const Arithmetic& how) {
  NodeIds quantisers = layer.nodes;
  std::erase_if(quantisers, [&](size_t id) { return !is_quantiser(replayer.graph.node(id)); });
  if (quantisers.size() < 2) return std::nullopt;
  const std::string& real = replayer.graph.node(quantisers.back()).inputs[0];
  if (!replayer.graph.producer(real)) return std::nullopt;
  Arithmetic ideal = how;
  ideal.track = false;
  ideal.emulation.quantisers = Quantisers::bypassed;
  const Layer above = layer_above(replayer.graph, real, {layer.inputs.begin(), layer.inputs.end()});
  Liberty fused{"fused without its inner quantisers", how, {}, true};
  fused.alteration.values[real] = how.tapped(replayer.replay(above, ideal).data, DType::float32);
  return fused;
}

/// It may be fused with the layer above even though it hands that one's codes to a tap.
std::optional<Liberty> before_quantiser(const Replayer& replayer, const Layer& layer,
                                        const std::string& codes, const Arithmetic& how) {
  const Graph& graph = replayer.graph;
  const auto above = graph.producer(codes);
  if (!above || !is_quantiser(graph.node(*above)) ||
      !graph.producer(graph.node(*above).inputs[0]) ||
      replayer.taps.batch_of(*above) != replayer.taps.batch_of(layer.nodes.back()))
    return std::nullopt;
  const Layer earlier = layer_above(graph, graph.node(*above).inputs[0], replayer.taps.tensors());
  Value real = replayer.replay(earlier, how);
  // Untapped quantisers up there make that replay vague. The codes say more: they are within half
  // a step of what was read.
  const Coding coding(graph, codes);
  if (coding &&
      std::ranges::any_of(earlier.nodes, [&](size_t id) { return is_quantiser(graph.node(id)); })) {
    Value tapped = replayer.input(layer, codes, how);
    tapped.step = expanded(Tensor::scalar(DType::float32, 1), tapped.shape());
    real = coding.real(tapped, how);
    real = with_slack(real,
                      transform(real.step.type(), [](double step) { return step / 4; }, real.step));
    real.step = {};
    real.reach = 2;
  }
  Liberty fused{"reads its input before that was quantised", how, {}, true};
  for (const size_t id : graph.consumers(codes)) {
    if (is_dequantiser(graph.node(id))) fused.alteration.values[graph.node(id).outputs[0]] = real;
  }
  return fused;
}

}  // namespace

bool any_fixed_point_liberty(const Replayer& replayer, const Layer& layer, const Arithmetic& plain,
                             const std::function<bool(const Liberty&)>& holds) {
  const Graph& graph = replayer.graph;
  if (!any_node(graph, layer, is_quantised)) return false;
  Liberty base{"fixed-point requantisation", plain};
  base.how.tolerances.requantisation = kMultiplier;
  if (any_node(graph, layer, is_tabled)) base.how.tolerances.requantisation.unit = kTableUnit;
  // A normalisation adds its bias in whole steps.
  if (any_node(graph, layer, normalises)) base.how.tolerances.requantisation.steps += 0.5;
  base.how.tolerances.requantisation.steps += error_from_zero_points(graph, layer);
  // The HTP turns codes into floats in fp16.
  if (is_dequantiser(graph.node(layer.nodes.back())))
    base.how.formats.storage = &format_of(DType::float16);
  if (holds(base)) return true;
  try {
    requantise_weights(replayer, layer, base);
    if (!base.alteration.values.empty() && holds(base)) return true;
    const auto fused = without_inner_quantisers(replayer, layer, base.how);
    return (fused && holds(*fused)) ||
           std::ranges::any_of(layer.inputs, [&](const std::string& name) {
             const auto early = before_quantiser(replayer, layer, name, base.how);
             return early && holds(*early);
           });
  } catch (const Unsupported&) {
    return false;
  }
}

double against_quantisation_noise(const Replayer& replayer, const Layer& layer,
                                  const Tensor& expected, const Tensor& actual,
                                  const Tensor& variant) {
  constexpr double kNormMargin = 2.5;
  constexpr double kPeakMargin = 6;
  // A 16-bit kernel's own error is many times that of rounding to its codes.
  constexpr double kMarginOf16Bits = 32;
  const auto inner = [&](size_t id) {
    const Node& node = replayer.graph.node(id);
    return id != layer.nodes.back() && is_quantised(node) && !is_dequantiser(node) &&
           !replayer.graph.is_static(node.outputs[0]);
  };
  // The last quantiser of a layer that ends in real numbers leaves their step, which is judged.
  const bool ends_in_reals = is_dequantiser(replayer.graph.node(layer.nodes.back()));
  if (std::ranges::count_if(layer.nodes, inner) <= (ends_in_reals ? 1 : 0)) return 0;
  if (identical(expected, actual)) return 0;
  try {
    Arithmetic unrounded;
    unrounded.emulation.quantisers = Quantisers::clip_only;
    const Statistics noise = compare(expected, replayer.replay(layer, unrounded).data);
    // Without noise to speak of, the allowance is the better judge.
    if (noise.incomparable() ||
        relative_l2(noise) < 32 * replayer.arithmetic.formats.of(DType::float32).unit)
      return 0;
    const double margin = (1 + 8 / static_cast<double>(actual.size())) *
                          (has_16_bit_codes(replayer.graph, layer) ? kMarginOf16Bits : 1);
    const auto score = [&](const Tensor& replayed) {
      const Statistics error = compare(replayed, actual);
      return std::max(std::sqrt(mse(error) / mse(noise)) / kNormMargin,
                      max_abs(error) / max_abs(noise) / kPeakMargin) /
             margin;
    };
    const double plain = variant ? std::min(score(expected), score(variant)) : score(expected);
    Liberty symmetric{"", {}};
    if (plain > 1) requantise_weights(replayer, layer, symmetric);
    if (symmetric.alteration.values.empty()) return plain;
    return std::min(plain, score(replayer.replay(layer, {}, symmetric.alteration).data));
  } catch (const Unsupported&) {
    return 0;
  }
}

Excess against_8_bit_noise(const Replayer& replayer, const Layer& layer) {
  // Half a step of a range that is symmetric and, as PyTorch reduces it on x86, has 7 bits.
  const auto noise = [](const Tensor& x) {
    return expanded(Tensor::scalar(DType::float32, largest_finite(x) / 128), x.shape());
  };
  const Arithmetic& how = replayer.arithmetic;
  Alteration rounded;
  for (const size_t id : layer.nodes) {
    for (const std::string& name : replayer.graph.node(id).inputs) {
      const auto constant = replayer.graph.constants().find(name);
      const bool weights =
          constant != replayer.graph.constants().end() && constant->second.rank() > 1;
      if (!weights && !std::ranges::binary_search(layer.inputs, name)) continue;
      const Value x = weights ? how.exact(constant->second) : replayer.input(layer, name, how);
      if (!is_float(x.type)) continue;
      rounded.values[name] = with_slack(x, noise(x.data));
      rounded.values[name].reach = kElementLimit;
    }
  }
  const Value expected = replayer.replay(layer, how, rounded);
  return judge(with_slack(expected, noise(expected.data)), replayer.actual(layer), how);
}

}  // namespace layerdiff
