// Which tensor of a quantised layer is too coarse or clipped, and why.

#include <algorithm>
#include <cmath>
#include <tuple>

#include "diagnosis/causes/losses.h"
#include "diagnosis/judge/target_run.h"
#include "graph/quantisers.h"
#include "tensor/blocks.h"

namespace layerdiff {
namespace {

/// Chosen: a peak this many times the usual one is an outlier.
constexpr double kFarLarger = 8;

bool mentions(const Node& node, const char* part) {
  return node.op.find(part) != std::string::npos;
}

/// The magnitude below which this share of the values lies, leaving out zeros.
double quantile(std::vector<double> values, double share) {
  std::erase_if(values, [](double v) { return v == 0 || !std::isfinite(v); });
  if (values.empty()) return 0;
  const auto chosen =
      values.begin() + static_cast<int64_t>(share * static_cast<double>(values.size()));
  std::ranges::nth_element(values, chosen, {}, [](double v) { return std::abs(v); });
  return std::abs(*chosen);
}

double median(const std::vector<double>& values) { return quantile(values, 0.5); }

/// A tensor that the target rounds to codes.
struct Quantised {
  const Graph* graph = nullptr;
  std::string name;
  Tensor values;
  int bits = 8;
  double step = 0;
  bool dynamic = false;  ///< Its range is taken anew from each input.
};

/// The target's value of one of its tensors, tapped or not.
Value value_in(const Replayer& kernels, const Layer& stretch, const std::string& name) {
  if (kernels.graph.is_input(name) || kernels.taps.tensors().contains(name))
    return kernels.input(stretch, name, {});
  if (!kernels.graph.producer(name)) return Arithmetic().exact(kernels.graph.constants().at(name));
  return kernels.replay(layer_above(kernels.graph, name, kernels.taps.tensors()), {});
}

/// Of the tensors that the target's stretch quantises, the one with the fewest steps to its typical
/// value.
std::optional<Quantised> coarsest(const Replayer& kernels, const Layer& stretch) {
  std::optional<Quantised> worst;
  double worst_noise = 0;
  for (const size_t id : stretch.nodes) {
    const Node& node = kernels.graph.node(id);
    const bool dynamic = node.op.starts_with("DynamicQuantize");
    if ((!dynamic && !is_quantiser(node)) || kernels.graph.is_static(node.inputs[0])) continue;
    Quantised found{&kernels.graph, node.inputs[0],
                    value_in(kernels, stretch, node.inputs[0]).data};
    found.dynamic = dynamic;
    if (dynamic) {
      found.step = 2 * largest_finite(found.values) / range_of(DType::uint8).high;
    } else {
      found.step = largest_finite(value_in(kernels, stretch, node.inputs[1]).data);
      found.bits = bits_of(value_in(kernels, stretch, node.outputs[0]).type);
    }
    // Chosen: a low quantile, since most of the values may be a mask.
    constexpr double kTypical = 0.25;
    const double typical = quantile(found.values.doubles(), kTypical);
    const double noise = found.step / typical;
    if (typical == 0 || noise <= worst_noise) continue;
    worst = found;
    worst_noise = noise;
  }
  return worst;
}

/// The axis along which a node with weights has its channels. Nothing for any other node: the last
/// axis of attention scores, say, counts tokens.
std::optional<int64_t> channel_axis_of(const Graph& graph, const Node& node) {
  if (mentions(node, "Conv") || node.op == "BatchNormalization")
    return node.get<int64_t>("channels_last", 0) != 0 ? -1 : 1;
  const bool has_weights = node.inputs.size() > 1 && graph.is_static(node.inputs[1]);
  const bool on_rows = mentions(node, "MatMul") || mentions(node, "Gemm") ||
                       mentions(node, "LSTM") || mentions(node, "LayerNormalization") ||
                       node.op == "RMSNormalization";
  return has_weights && on_rows ? std::optional<int64_t>(-1) : std::nullopt;
}

/// Taken from the nearest node with weights, below the tensor or above it, that has the same axes.
std::optional<int64_t> channel_axis(const Graph& graph, const std::string& tensor) {
  static const NameSet kKeepAxes{"QuantizeLinear",
                                 "DequantizeLinear",
                                 "DynamicQuantizeLinear",
                                 "Cast",
                                 "Identity",
                                 "Add",
                                 "Sub",
                                 "Mul",
                                 "Div",
                                 "Relu",
                                 "LeakyRelu",
                                 "Clip",
                                 "Gelu",
                                 "Erf",
                                 "Sigmoid",
                                 "Tanh",
                                 "HardSigmoid",
                                 "HardSwish",
                                 "MaxPool",
                                 "AveragePool"};
  constexpr size_t kMostVisited = 64;  // Chosen.
  for (const bool upwards : {true, false}) {
    Names open{tensor};
    for (size_t i = 0; i < open.size() && i < kMostVisited; ++i) {
      NodeIds next = upwards ? NodeIds() : graph.consumers(open[i]);
      if (const auto producer = graph.producer(open[i]); upwards && producer) next = {*producer};
      for (const size_t id : next) {
        const Node& node = graph.node(id);
        if (const auto axis = channel_axis_of(graph, node)) return axis;
        if (!kKeepAxes.contains(node.op)) continue;
        for (const std::string& name : upwards ? node.inputs : Names{node.outputs[0]}) {
          if (!name.empty() && !graph.is_static(name)) open.push_back(name);
        }
      }
    }
  }
  return std::nullopt;
}

/// The end of a sentence about a coarse step, and the end of its remedy.
struct Reason {
  std::string text;
  std::string remedy;
};

std::optional<Reason> unequal_parts(const Suspect& suspect) {
  std::optional<Reason> reason;
  Alteration watching;
  watching.observe = [&](size_t id, const Values& inputs, const Values&) {
    if (suspect.replayer.graph.node(id).op != "Concat" || !is_float(inputs.front().type)) return;
    std::vector<double> sizes;
    for (const Value& part : inputs) sizes.push_back(largest_finite(part.data));
    const auto [least, most] = std::ranges::minmax(sizes);
    if (most <= kFarLarger * least) return;
    reason = {
        text(", because a Concat gives parts that reach ", least, " and ", most, " one scale"),
        ", or bring the parts to one size before the Concat"};
  };
  std::ignore = suspect.replayer.replay(suspect.layer, {}, watching);
  return reason;
}

std::optional<Reason> mask_in(const Quantised& tensor) {
  // Both chosen. The highest mask in use is -10000, less what is added to it.
  constexpr double kHighestMask = -9000;
  constexpr double kMaskOverValues = 100;
  const auto [least, most] = std::ranges::minmax(tensor.values.doubles());
  if (least > kHighestMask || -least <= kMaskOverValues * most) return std::nullopt;
  return Reason{text(", because a mask constant of ", least, " stretches its range"),
                ", or use a smaller mask constant"};
}

std::optional<Reason> outlier_channel(const Quantised& tensor) {
  const Tensor& x = tensor.values;
  if (x.rank() < 2) return std::nullopt;
  // The columns of a matrix are its features, whatever has made it.
  const auto known =
      x.rank() == 2 ? std::optional<int64_t>(1) : channel_axis(*tensor.graph, tensor.name);
  if (!known) return std::nullopt;
  const int64_t axis = resolve_axis(*known, x.rank());
  const int64_t inner = count_of(x.shape(), axis + 1, x.rank());
  std::vector<double> peaks(x.dim(axis));
  int64_t offset = 0;
  each(
      [&](double v) {
        double& peak = peaks[offset++ / inner % x.dim(axis)];
        peak = std::max(peak, std::abs(v));
      },
      x);
  const auto top = std::ranges::max_element(peaks);
  if (*top <= kFarLarger * median(peaks)) return std::nullopt;
  return Reason{text(", because the outlier channel ", top - peaks.begin(), " of axis ", axis,
                     " reaches ", *top, " where a typical one reaches ", median(peaks)),
                ", or move that channel's scale into the weights"};
}

Cause explain_coarse_step(const Suspect& suspect, const Quantised& tensor) {
  constexpr int kWidestCodes = 16;
  std::optional<Reason> reason = unequal_parts(suspect);
  if (!reason) reason = mask_in(tensor);
  if (!reason) reason = outlier_channel(tensor);
  if (!reason) {
    const double peak = largest_finite(tensor.values);
    // Chosen: the values use less than an eighth of the codes.
    const bool too_wide = tensor.step * std::exp2(tensor.bits - 1) > kFarLarger * peak;
    reason = {text(" for values that reach ", peak),
              too_wide ? ", or calibrate it to a narrower range" : ""};
  }
  const char* remedy = "give this tensor 16 bits or keep the layer in float";
  if (tensor.dynamic || tensor.bits >= kWidestCodes) remedy = "keep this layer in float";
  return {"coarse_scale", text("the step of '", tensor.name, "' is too coarse", reason->text), true,
          remedy + reason->remedy};
}

/// Whether the stretch's weights have one scale for all of their channels.
bool has_one_weight_scale(const Replayer& kernels, const Layer& stretch) {
  // Where each operator takes the scale of its weights. The others have one for each block.
  static const std::map<std::string, size_t> kScaleInput{
      {"DequantizeLinear", 1},     {"QLinearConv", 4},
      {"QLinearMatMul", 4},        {"QGemm", 4},
      {"MatMulIntegerToFloat", 3}, {"DynamicQuantizeMatMul", 2},
      {"DynamicQuantizeLSTM", 8},  {"MatMulInteger", 3},
      {"ConvInteger", 3}};  // The last two have as many zero points.
  const Graph& graph = kernels.graph;
  bool one = false;
  for (const size_t id : stretch.nodes) {
    const Node& node = graph.node(id);
    const auto input = kScaleInput.find(node.op);
    if (input == kScaleInput.end() || input->second >= node.inputs.size()) continue;
    if (is_dequantiser(node) && !graph.is_static(node.inputs[0])) continue;
    if (node.inputs[input->second].empty()) continue;
    if (value_in(kernels, stretch, node.inputs[input->second]).data.size() > 2) return false;
    one = true;
  }
  return one;
}

Cause explain_coarse_weights(const Suspect& suspect, bool one_scale) {
  const Graph& graph = suspect.replayer.graph;
  std::string largest;
  int64_t size = 0;
  Alteration watching;
  watching.observe = [&](size_t id, const Values& inputs, const Values&) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const std::string& name = graph.node(id).inputs[i];
      if (!inputs[i] || !graph.is_static(name) || inputs[i].data.size() <= size) continue;
      largest = text(" '", name, "'");
      size = inputs[i].data.size();
    }
  };
  std::ignore = suspect.replayer.replay(suspect.layer, {}, watching);
  return {"coarse_scale", text("the quantised weights", largest, " are too coarse"), true,
          one_scale ? "give the weights a scale for each channel, or keep this layer in float"
                    : "give the weights more bits, or keep this layer in float"};
}

/// Whether most of what the weights lose is in the channels whose bias is at an end of int32.
/// Those have no limit on their allowance.
bool loses_its_bias(const Suspect& suspect, const Conversion& conversion) {
  const Translation translation = conversion.translate(suspect.layer);
  const Tensor& expected = suspect.judgement.expected.data;
  if (!translation.slack || translation.ideal.shape() != expected.shape()) return false;
  double clipped = 0;
  double others = 0;
  const auto add = [&](double y, double ideal, double slack) {
    (std::isinf(slack) ? clipped : others) += (y - ideal) * (y - ideal);
  };
  each(add, expected, translation.ideal, translation.slack);
  return clipped > others;
}

}  // namespace

// The split is a replay of the target's own graph, whose kernels were found right.
Cause explain_quantised(const Suspect& suspect, const Loss& loss, const TargetRun* target) {
  const Tensor& result = suspect.judgement.expected.data;
  Quantised tensor{&suspect.replayer.graph, suspect.layer.tensor, result};
  if (loss.clipping >= std::max(loss.rounding, loss.weights)) {
    return {"clipping",
            text("its values reach ", largest_finite(result),
                 ", but a quantiser's range is narrower; the result stops at ",
                 largest_finite(suspect.actual)),
            true};
  }
  bool one_scale = false;
  try {
    if (target != nullptr && target->conversion) {
      const Layer stretch = target->conversion->stretch(suspect.layer);
      tensor = coarsest(*target->kernels, stretch).value_or(tensor);
      one_scale = has_one_weight_scale(*target->kernels, stretch);
    }
  } catch (const Unsupported& reason) {
    return {"coarse_scale",
            text("a quantiser is too coarse; which one is not known, since ", reason.what())};
  }
  const bool is_stretched = tensor.step > 0 && mask_in(tensor).has_value();
  if (loss.weights <= loss.rounding || is_stretched) return explain_coarse_step(suspect, tensor);
  if (target != nullptr && target->conversion && loses_its_bias(suspect, *target->conversion)) {
    return {"clipping", "its bias does not fit int32 at the scale of its input times its weights",
            true, "give the weights a larger smallest scale, or add the bias with a separate Add"};
  }
  return explain_coarse_weights(suspect, one_scale);
}

}  // namespace layerdiff
