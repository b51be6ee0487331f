// What correct fixed-point kernels do to a quantised graph. The constants that differ between
// targets are in their profiles.

#include <algorithm>
#include <cmath>

#include "diagnosis/align/coding.h"
#include "diagnosis/judge/quantisation_noise.h"
#include "diagnosis/judge/variants/softmax_gain.h"
#include "diagnosis/judge/variants/symmetric_weights.h"
#include "diagnosis/judge/variants/variants.h"
#include "graph/quantisers.h"
#include "ops/movement.h"
#include "tensor/blocks.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

bool is_tabled(const Node& node) {
  static const NameSet kOps{"Sqrt", "Reciprocal", "Div",       "Pow",        "Exp",
                            "Log",  "Sigmoid",    "Tanh",      "Erf",        "Gelu",
                            "Elu",  "Softmax",    "HardSwish", "LogSoftmax", "Softplus"};
  return kOps.contains(node.op);
}

bool is_gelu(const Node& node) { return node.op == "Gelu"; }
bool is_softmax(const Node& node) { return node.op == "Softmax"; }

/// With one node, or in the steps that an exporter writes for it.
bool normalises(const Subject& subject) {
  return subject.any_node([](const Node& node) { return node.op.ends_with("Normalization"); }) ||
         (subject.any_node([](const Node& node) { return node.op == "ReduceMean"; }) &&
          subject.any_node([](const Node& node) { return node.op == "Sqrt"; }));
}

/// The multiplier scales the codes before their zero point is taken off. In steps of the result,
/// its error grows with how much finer those are than the operand's.
double error_from_zero_points(const Graph& graph, const Layer& layer) {
  constexpr double kMost = 4;
  constexpr double kMiddleCode = 128;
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
  return std::min(kMiddleCode * kMultiplier.unit * operand / result, kMost);
}

/// The constant scales of a layer's operands, those of weights last and without that of a bias.
struct Scales {
  std::vector<Tensor> operands;
  double result = 0;
};

Scales scales_of(const Graph& graph, const Layer& layer) {
  Scales found;
  for (const size_t id : layer.nodes) {
    const Node& node = graph.node(id);
    if (!is_quantiser(node) && !is_dequantiser(node)) continue;
    const auto scale = graph.constants().find(node.inputs.at(1));
    if (scale == graph.constants().end() || scale->second.size() == 0) return {};
    if (is_quantiser(node)) {
      found.result = scale->second.at(0);
      break;
    }
    const auto codes = graph.constants().find(node.inputs[0]);
    if (codes == graph.constants().end()) {
      found.operands.insert(found.operands.begin(), scale->second);
    } else if (codes->second.type() != DType::int32) {
      found.operands.push_back(scale->second);
    }
  }
  return found;
}

/// A multiplier below a half is a fraction and a shift to the right. Rounding before that shift
/// moves a tie by half of what the shift drops: the largest power of two in the multiplier.
double error_from_rounding_twice(const Subject& subject) {
  constexpr double kLeastWithoutShift = 0.5;
  const Scales scales = scales_of(subject.replayer.graph, subject.layer);
  // Addends are shifted far to the left first.
  const bool adds = subject.any_node([](const Node& n) { return n.op == "Add" || n.op == "Sub"; });
  const bool is_product = subject.any_node(multiplies);
  if (scales.operands.empty() || scales.result <= 0 || (adds && !is_product)) return 0;
  const double first = scales.operands[0].at(0) / scales.result;
  std::vector<double> multipliers;
  if (!is_product) multipliers.push_back(first);
  if (scales.operands.size() > 1) {
    for (const double second : scales.operands[1].doubles()) multipliers.push_back(first * second);
  }
  double error = 0;
  for (const double multiplier : multipliers) {
    if (multiplier > 0 && multiplier < kLeastWithoutShift)
      error = std::max(error, std::exp2(std::floor(std::log2(multiplier))));
  }
  return error;
}

void add_multiplier(const Subject& subject, Arithmetic& how) {
  const Graph& graph = subject.replayer.graph;
  const FixedPoint& constants = subject.profile.fixed_point;
  if (!subject.any_node(is_quantised)) return;
  if (constants.table_unit == 0 && has_16_bit_codes(graph, subject.layer)) return;
  Requantisation& slack = how.tolerances.requantisation;
  slack = kMultiplier;
  if (subject.any_node(is_tabled)) slack.unit = constants.table_unit;
  if (normalises(subject)) slack.steps += constants.steps_of_bias;
  if (subject.any_node(is_softmax)) slack.steps += constants.steps_of_softmax;
  slack.steps += error_from_zero_points(graph, subject.layer);
  if (constants.rounds_twice) slack.steps += error_from_rounding_twice(subject);
  const bool ends_in_reals = is_dequantiser(graph.node(subject.layer.nodes.back()));
  // A Gelu multiplies its input by a table, so its error grows with the input even where it is 0.
  const bool has_tabled_factor =
      subject.any_node(is_gelu) && has_16_bit_codes(graph, subject.layer);
  if (has_tabled_factor || (constants.dequantises_in_fp16 && ends_in_reals))
    how.formats.storage = &format_of(DType::float16);
}

/// The stated sensitivity of codes is at least a quarter of a step anyway, which saves most layers
/// a second replay.
bool loosen_by_multiplier(const Subject& subject, Arithmetic& how) {
  constexpr double kStatedAnyway = 0.25;
  const Format* storage = how.formats.storage;
  add_multiplier(subject, how);
  const double steps = how.tolerances.requantisation.steps;
  return how.formats.storage != storage || steps > kStatedAnyway ||
         (steps > 0 && has_16_bit_codes(subject.replayer.graph, subject.layer));
}

/// The plain kernel with a fixed-point multiplier. The variants that follow all include it.
Arithmetic fixed_point(const Attempt& attempt) {
  Arithmetic how = attempt.plain;
  add_multiplier({attempt.replayer, attempt.layer, attempt.expected, *attempt.profile}, how);
  return how;
}

/// Single steps are limited by their number and not by their size, so that is what is measured.
Excess by_number_of_steps(const Excess& excess, int64_t count) {
  return {.norm = kNormLimit * share_of_allowed_steps(excess, count),
          .allowance = excess.allowance};
}

bool has_steps(const Attempt& attempt) { return static_cast<bool>(attempt.expected.step); }
bool has_quantised_node(const Attempt& attempt) { return attempt.any_node(is_quantised); }

std::optional<Fit> with_single_steps(const Attempt& attempt) {
  if (!is_requantisation_noise(attempt.excess, attempt.actual.size())) return std::nullopt;
  return Fit{by_number_of_steps(attempt.excess, attempt.actual.size())};
}

int64_t single_steps(const Excess& excess) { return excess.step_up + excess.step_down; }

/// As `Attempt::fit`, but what is left may be single steps.
std::optional<Fit> fit_with_steps(const Attempt& attempt, const Arithmetic& how,
                                  const Alteration& alteration = {}) {
  const std::optional<Excess> excess = attempt.excess_with(how, alteration);
  if (!excess) return std::nullopt;
  if (excess->passes()) return Fit{*excess};
  const int64_t near_ties =
      alteration.values.empty() ? single_steps(attempt.excess) - single_steps(*excess) : 0;
  if (!is_requantisation_noise(*excess, attempt.actual.size(), near_ties)) return std::nullopt;
  return Fit{by_number_of_steps(*excess, attempt.actual.size())};
}

/// Its steps can lean one way, since all codes of a constant channel near a tie go together.
/// With untapped quantisers the allowance is already wide, and further steps would hide a fault.
std::optional<Fit> with_multiplier(const Attempt& attempt) {
  const auto quantises = [&](size_t id) { return is_quantiser(attempt.replayer.graph.node(id)); };
  const Arithmetic how = fixed_point(attempt);
  if (std::ranges::count_if(attempt.layer.nodes, quantises) > 1) return attempt.fit(how);
  return fit_with_steps(attempt, how);
}

std::optional<Fit> with_symmetric_weights(const Attempt& attempt) {
  const Arithmetic how = fixed_point(attempt);
  const Alteration weights = symmetric_weights(attempt.replayer, attempt.layer, how);
  if (weights.values.empty()) return std::nullopt;
  return attempt.fit(how, weights);
}

/// A product takes signed 16-bit codes apart into two signed bytes, which reach only 0x7f7f.
std::optional<Fit> with_two_signed_bytes(const Attempt& attempt) {
  constexpr double kLargest = 0x7f7f;
  const Graph& graph = attempt.replayer.graph;
  const Arithmetic how = fixed_point(attempt);
  Alteration saturated;
  Alteration watching;
  watching.observe = [&](size_t id, const Values& inputs, const Values& /*outputs*/) {
    const Node& node = graph.node(id);
    if (!is_dequantiser(node) || inputs[0].type != DType::int16) return;
    Value codes = inputs[0];
    codes.data =
        transform(codes.data.type(), [=](double q) { return std::min(q, kLargest); }, codes.data);
    saturated.values[node.inputs[0]] = codes;
  };
  if (!attempt.excess_with(how, watching) || saturated.values.empty()) return std::nullopt;
  return attempt.fit(how, saturated);
}

bool multiplies_codes(const Attempt& attempt) {
  return has_quantised_node(attempt) && attempt.any_node(multiplies);
}

template <auto kGainOf>
std::optional<Fit> with_scaled_softmax(const Attempt& attempt) {
  const Arithmetic how = fixed_point(attempt);
  const Alteration scaled = scaled_softmax(attempt.replayer, attempt.layer, how, kGainOf);
  return scaled.values.empty() ? std::nullopt : fit_with_steps(attempt, how, scaled);
}

bool only_requantises(const Attempt& attempt) {
  const Graph& graph = attempt.replayer.graph;
  return attempt.layer.nodes.size() >= 2 && is_dequantiser(graph.node(attempt.layer.nodes[0])) &&
         is_quantiser(graph.node(attempt.layer.nodes[1])) &&
         !attempt.any_node([](const Node& node) { return !is_quantised(node); });
}

/// XNNPACK turns codes into other codes with a multiplier that is a whole number of 1/256.
std::optional<Fit> with_short_multiplier(const Attempt& attempt) {
  constexpr double kParts = 256;
  const Replayer& replayer = attempt.replayer;
  const Scales scales = scales_of(replayer.graph, attempt.layer);
  if (scales.operands.size() != 1 || scales.operands[0].size() != 1) return std::nullopt;
  const double multiplier = scales.operands[0].at(0) / scales.result;
  const double gain = std::round(kParts * multiplier) / kParts / multiplier;
  const Arithmetic how = fixed_point(attempt);
  const std::string& real = replayer.graph.node(attempt.layer.nodes[0]).outputs[0];
  Value scaled = replayer.replay({real, {attempt.layer.nodes[0]}, attempt.layer.inputs}, how);
  scaled.data = transform(scaled.data.type(), [=](double x) { return gain * x; }, scaled.data);
  return attempt.fit(how, {.values = {{real, scaled}}});
}

/// Whether the layer is one smooth function of 16-bit codes, element by element.
bool may_interpolate(const Attempt& attempt) {
  const Layer& layer = attempt.layer;
  if (layer.inputs.size() != 1 || !attempt.any_node(is_tabled)) return false;
  const Graph& graph = attempt.replayer.graph;
  const auto is_of_function = [&](size_t id) {
    const Node& node = graph.node(id);
    return is_quantised(node) || (is_tabled(node) && !node.op.ends_with("Softmax"));
  };
  return std::ranges::all_of(layer.nodes, is_of_function) &&
         attempt.replayer.input(layer, layer.inputs[0], {}).type == DType::int16;
}

/// A table has an entry for every 128th code. A straight line between two entries is off by an
/// eighth of the function's second difference, and the entries are moved by half that again.
std::optional<Fit> with_interpolation(const Attempt& attempt) {
  constexpr double kCodesApart = 128;
  constexpr double kOfSecondDifference = 3.0 / 16;
  const Replayer& replayer = attempt.replayer;
  const Arithmetic how = fixed_point(attempt);
  const std::string& input = attempt.layer.inputs[0];
  const auto shifted = [&](double codes) {
    Value x = replayer.input(attempt.layer, input, how.untracked());
    const auto shift = [=](double q) {
      return std::clamp<double>(q + codes, INT16_MIN, INT16_MAX);
    };
    x.data = transform(x.data.type(), shift, x.data);
    return replayer.replay(attempt.layer, how.untracked(), {.values = {{input, x}}}).data;
  };
  const Tensor bend = transform(
      DType::float32,
      [](double before, double y, double after) {
        return kOfSecondDifference * std::abs(before - 2 * y + after);
      },
      shifted(-kCodesApart), attempt.expected.data, shifted(kCodesApart));
  const Value expected = with_slack(replayer.replay(attempt.layer, how), bend);
  const Excess excess = excess_of(expected, attempt.actual, how);
  return excess.passes() ? std::optional(Fit{excess}) : std::nullopt;
}

/// For a kernel that reads `unquantised` values.
std::optional<Fit> fit_fused(const Attempt& attempt, const Arithmetic& how,
                             const Alteration& unquantised) {
  const std::optional<Fit> fit = fit_with_steps(attempt, how, unquantised);
  if (!fit) return std::nullopt;
  return Fit{fit->excess, attempt.replayer.replay(attempt.layer, how, unquantised).data};
}

/// A runtime that lacks a dynamically quantised operator computes it in floats, from the
/// dequantised weights.
std::optional<Fit> in_floats(const Attempt& attempt) {
  Arithmetic ideal = attempt.plain.untracked();
  ideal.emulation.quantisers = Quantisers::bypassed;
  Value expected = attempt.expected;
  expected.data = attempt.replayer.replay(attempt.layer, ideal).data;
  const Excess excess = excess_of(expected, attempt.actual, attempt.plain);
  return excess.passes() ? std::optional(Fit{excess}) : std::nullopt;
}

bool has_inner_quantiser(const Attempt& attempt) {
  return has_quantised_node(attempt) || attempt.any_node(quantises_inside);
}

/// A fused kernel skips the quantisers inside it.
std::optional<Fit> without_inner_quantisers(const Attempt& attempt) {
  if (attempt.any_node(quantises_inside)) return in_floats(attempt);
  const Graph& graph = attempt.replayer.graph;
  const Layer& layer = attempt.layer;
  NodeIds quantisers = layer.nodes;
  std::erase_if(quantisers, [&](size_t id) { return !is_quantiser(graph.node(id)); });
  if (quantisers.size() < 2) return std::nullopt;
  const std::string& real = graph.node(quantisers.back()).inputs[0];
  if (!graph.producer(real)) return std::nullopt;
  const Arithmetic how = fixed_point(attempt);
  Arithmetic ideal = how.untracked();
  ideal.emulation.quantisers = Quantisers::bypassed;
  const Layer above = layer_above(graph, real, {layer.inputs.begin(), layer.inputs.end()});
  Alteration unquantised;
  unquantised.values[real] = how.tapped(attempt.replayer.replay(above, ideal).data, DType::float32);
  return fit_fused(attempt, how, unquantised);
}

/// The real numbers from which the input `codes` were made, in place of their dequantised values.
std::optional<Alteration> before_quantiser(const Replayer& replayer, const Layer& layer,
                                           const std::string& codes, const Arithmetic& how) {
  const Graph& graph = replayer.graph;
  const auto above = graph.producer(codes);
  if (!above || !is_quantiser(graph.node(*above)) ||
      replayer.taps.batch_of(*above) != replayer.taps.batch_of(layer.nodes.back()))
    return std::nullopt;
  const std::string& source = graph.node(*above).inputs[0];
  if (!graph.producer(source) && !graph.is_input(source)) return std::nullopt;
  const Layer earlier = layer_above(graph, source, replayer.taps.tensors());
  Value real =
      graph.is_input(source) ? replayer.input(layer, source, how) : replayer.replay(earlier, how);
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
  Alteration unquantised;
  for (const size_t id : graph.consumers(codes)) {
    if (is_dequantiser(graph.node(id))) unquantised.values[graph.node(id).outputs[0]] = real;
  }
  return unquantised;
}

/// A kernel may be fused with the layer above even though it hands that one's codes to a tap.
std::optional<Fit> with_unquantised_input(const Attempt& attempt) {
  const Arithmetic how = fixed_point(attempt);
  for (const std::string& name : attempt.layer.inputs) {
    const auto unquantised = before_quantiser(attempt.replayer, attempt.layer, name, how);
    if (!unquantised) continue;
    if (auto fit = fit_fused(attempt, how, *unquantised)) return fit;
  }
  return std::nullopt;
}

/// A variant that the reference cannot compute explains nothing.
template <auto kWiden>
std::optional<Fit> if_supported(const Attempt& attempt) {
  try {
    return kWiden(attempt);
  } catch (const Unsupported&) {
    return std::nullopt;
  }
}

}  // namespace

Variants fixed_point_variants() {
  constexpr const char* kRequantisation = "fixed-point requantisation";
  return {
      {"single_steps", kRequantisation, has_steps, with_single_steps},
      {"fixed_point_multiplier", kRequantisation, has_quantised_node, with_multiplier, Status::ok,
       loosen_by_multiplier},
      {kSymmetricWeights, "weights rounded again to be symmetric", has_quantised_node,
       if_supported<with_symmetric_weights>},
      {"two_signed_bytes", "signed 16-bit codes stop at 32639", multiplies_codes,
       if_supported<with_two_signed_bytes>},
      {"short_multiplier", "requantises with a multiplier of 8 bits", only_requantises,
       if_supported<with_short_multiplier>},
      {"interpolated_table", "interpolates in a table of 512 entries", may_interpolate,
       if_supported<with_interpolation>},
      {"whole_softmax_scale", "Softmax with a whole number of steps to 1", has_quantised_node,
       if_supported<with_scaled_softmax<gain_by_whole_factor>>},
      {"whole_softmax_divisor", "Softmax with a step that is a whole number of 1/65536",
       has_quantised_node, if_supported<with_scaled_softmax<gain_by_whole_divisor>>},
      {"skipped_quantisers", "fused without its inner quantisers", has_inner_quantiser,
       if_supported<without_inner_quantisers>},
      {"unquantised_input", "reads its input before that was quantised", has_quantised_node,
       if_supported<with_unquantised_input>},
  };
}

}  // namespace layerdiff
