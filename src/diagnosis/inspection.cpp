#include "diagnosis/inspection.h"

#include <array>
#include <cmath>
#include <optional>
#include <utility>

#include "comparators/metrics.h"
#include "diagnosis/fixed_point.h"
#include "diagnosis/tapping.h"
#include "diagnosis/texture.h"
#include "ops/movement.h"
#include "tensor/blocks.h"

namespace layerdiff {
namespace {

/// The limit to which onnxconverter-common clamps constants by default.
constexpr double kConverterLimit = 1e4;

/// The layer with all that a fusion could swallow, if it multiplies by an activation's result.
std::optional<Layer> gated_activation(const Graph& graph, const Layer& layer, NameSet cuts) {
  static const NameSet kGates{"Erf", "Tanh", "Sigmoid"};
  static const NameSet kArithmetic{"Add", "Sub", "Mul", "Div", "Pow"};
  constexpr int kLongestPattern = 10;
  if (graph.node(layer.nodes.back()).op != "Mul") return std::nullopt;
  bool gated = false;
  Names open = graph.node(layer.nodes.back()).inputs;
  for (int swallowed = 0; !open.empty() && swallowed < kLongestPattern;) {
    const std::string name = open.front();
    open.erase(open.begin());
    const auto producer = graph.producer(name);
    if (!producer || graph.consumers(name).size() > 1) continue;
    const Node& node = graph.node(*producer);
    if (!kGates.contains(node.op) && !kArithmetic.contains(node.op)) continue;
    gated |= kGates.contains(node.op);
    cuts.erase(name);
    ++swallowed;
    open.insert(open.end(), node.inputs.begin(), node.inputs.end());
  }
  return gated ? std::optional(layer_above(graph, layer.tensor, cuts)) : std::nullopt;
}

class Recheck {
 public:
  Recheck(const Replayer& replayer, const Layer& layer, const Tensor& actual, const Tensor& slack)
      : replayer_(replayer),
        layer_(layer),
        actual_(actual),
        slack_(slack),
        plain_(replayer.arithmetic) {
    plain_.wide = true;
    result_.expected = replay(plain_);
    result_.excess = judge(result_.expected, actual_, plain_);
    const Format& format = plain_.formats.of(result_.expected.type);
    narrow_ = bits_of(format.type) == 16 || has_narrow_inputs();
    plain_.wide = !narrow_;
  }

  Inspection run() {
    const bool explained = result_.excess.passes() ||
                           (result_.excess.mismatch != Excess::Mismatch::shape &&
                            (by_requantisation() || by_unrounded_inputs() || by_looser_kernel() ||
                             by_fused_gate() || by_running_sums() || by_range()));
    if (!explained) result_.status = Status::defect;
    return result_;
  }

 private:
  [[nodiscard]] bool has_narrow_inputs() const {
    return std::ranges::any_of(layer_.inputs, [&](const std::string& name) {
      const DType type = replayer_.input(layer_, name, {}).type;
      return is_float(type) && bits_of(plain_.formats.of(type).type) == 16;
    });
  }

  [[nodiscard]] Value replay(const Arithmetic& how, const Alteration& alteration = {}) const {
    return with_slack(replayer_.replay(layer_, how, alteration), slack_);
  }

  [[nodiscard]] std::optional<Excess> passes(const Arithmetic& how,
                                             const Alteration& alteration = {},
                                             bool noisy = false) const {
    try {
      const Excess excess = judge(replay(how, alteration), actual_, how);
      if (excess.unjudged != result_.excess.unjudged) return std::nullopt;
      if (excess.passes()) return excess;
      if (noisy && is_requantisation_noise(excess, actual_.size()))
        return Excess{.norm = 1, .peak = 1};
    } catch (const Unsupported&) {  // NOLINT(bugprone-empty-catch): then it explains nothing.
    }
    return std::nullopt;
  }

  bool accept(const std::optional<Excess>& excess, const char* note, Status status = Status::ok) {
    if (!excess) return false;
    const double allowance = result_.excess.allowance;
    result_.excess = *excess;
    if (status != Status::ok) result_.excess.allowance = allowance;
    result_.excess.exact = false;
    result_.note = note;
    result_.status = status;
    return true;
  }

  bool by_requantisation() {
    constexpr const char* kNote = "fixed-point requantisation";
    if (result_.expected.step && is_requantisation_noise(result_.excess, actual_.size())) {
      return accept(Excess{.norm = 1, .peak = 1, .allowance = result_.excess.allowance}, kNote);
    }
    return any_fixed_point_liberty(replayer_, layer_, plain_, [&](const Liberty& liberty) {
      const bool holds =
          accept(passes(liberty.how, liberty.alteration, liberty.skips_quantisers), liberty.note);
      if (holds && liberty.skips_quantisers)
        result_.fused = replay(liberty.how, liberty.alteration).data;
      return holds;
    });
  }

  /// ONNX Runtime can show Inf in an fp16 tap while it passes finite fp32 to the consumer.
  bool by_unrounded_inputs() {
    Alteration alteration;
    for (const std::string& name : layer_.inputs) {
      if (replayer_.graph.is_input(name) || !replayer_.taps[name].unrounded) continue;
      const Taps::Tap& tap = replayer_.taps[name];
      alteration.values[name] = plain_.tapped(tap.unrounded, tap.declared.value_or(DType::float32));
    }
    return !alteration.values.empty() &&
           accept(passes(plain_, alteration), "reads its input before it overflowed");
  }

  bool by_looser_kernel() {
    const auto with = [&](bool Tolerances::* flag) {
      Arithmetic how = plain_;
      how.tolerances.*flag = true;
      return passes(how);
    };
    if (narrow_ && accept(with(&Tolerances::flushed_subnormals), "subnormals flushed to zero"))
      return true;
    if (accept(with(&Tolerances::one_pass_variance), "one-pass variance")) return true;
    // ONNX itself gives these float32 constants or statistics, whatever the tensors' type.
    const auto mixed = [&](size_t id) {
      const Node& node = replayer_.graph.node(id);
      return node.op == "Gelu" || node.op.ends_with("Normalization");
    };
    Arithmetic single = plain_;
    single.formats.storage = &format_of(DType::float32);
    if (result_.expected.type == DType::float64 && !narrow_ &&
        std::ranges::any_of(layer_.nodes, mixed) &&
        accept(passes(single), "float32 inside the kernel")) {
      return true;
    }
    return !result_.expected.step && is_noise_like({.spread = 0.2}) &&
           accept(with(&Tolerances::winograd), "Winograd convolution");
  }

  /// A runtime can fuse Gelu or SiLU although its parts are tapped. The taps then come from a
  /// second copy of those parts, whose approximation differs from the fused kernel's.
  bool by_fused_gate() {
    const auto whole = gated_activation(replayer_.graph, layer_, replayer_.taps.tensors());
    if (!whole) return false;
    Arithmetic single = plain_;
    single.formats.storage = &format_of(DType::float32);
    try {
      const Excess excess = judge(replayer_.replay(*whole, single), actual_, plain_);
      return excess.passes() && excess.unjudged == result_.excess.unjudged &&
             accept(excess, "a fused activation that does not read its tapped parts");
    } catch (const Unsupported&) {
      return false;
    }
  }

  /// The allowances of these variants are wide enough to hide real faults. So the error must also
  /// have the size and the look of that of a real running sum on the same data.
  bool by_running_sums() {
    Arithmetic coherent = plain_;
    coherent.tolerances.coherent_sums = true;
    if (as_running_sum(coherent, "sums whose errors share a sign")) return true;
    if (!narrow_ || plain_.formats.accumulator != nullptr) return false;
    coherent.formats.accumulator = &format_of(DType::float16);
    result_.half_sums = as_running_sum(coherent, "fp16 accumulation");
    return result_.half_sums;
  }

  bool as_running_sum(const Arithmetic& loose, const char* note) {
    constexpr double kOtherOrder = 4;
    if (result_.excess.mismatch != Excess::Mismatch::none || !passes(loose)) return false;
    Arithmetic emulated = loose;
    emulated.track = false;
    emulated.emulation.round_sums = emulated.emulation.round_nodes = true;
    emulated.emulation.constant_limit = format_of(DType::float16).largest;
    const Tensor sums = replayer_.replay(layer_, emulated).data;
    const Excess theirs = judge(result_.expected, sums, plain_);
    if (result_.excess.score() > kOtherOrder * theirs.score() ||
        !is_noise_like(texture_of(result_.expected, sums))) {
      return false;
    }
    return accept(
        Excess{.norm = result_.excess.norm / std::max(theirs.norm * kOtherOrder / kNormLimit, 1.0),
               .peak = result_.excess.peak / std::max(theirs.score() * kOtherOrder, 1.0),
               .allowance = result_.excess.allowance *
                            std::max(theirs.norm * kOtherOrder / kNormLimit, 1.0)},
        note);
  }

  [[nodiscard]] bool is_noise_like(const Texture& model) const {
    const Texture seen = texture_of(result_.expected, actual_);
    const double chance = 0.25 + 8 / static_cast<double>(actual_.size());
    return seen.gain <= chance + 2 * model.gain && seen.offsets <= chance + 2 * model.offsets &&
           seen.spread >= model.spread / 8;
  }

  /// Rounds as the target would, so that constants and inner results overflow or vanish.
  bool by_range() {
    Arithmetic how = plain_;
    how.emulation.round_nodes = true;
    for (const double limit : {format_of(DType::float16).largest, kConverterLimit}) {
      Arithmetic clamped = plain_;
      clamped.emulation.constant_limit = limit;
      if (narrow_ &&
          accept(passes(clamped), "a constant is clamped to the format's range", Status::overflow))
        return true;
    }
    for (const int depth : {0, 1, 2}) {
      how.emulation.round_steps = depth > 0;
      how.emulation.round_sums = depth > 1;
      if (depth > 1 && narrow_ && how.formats.accumulator == nullptr)
        how.formats.accumulator = &format_of(DType::float16);
      if (by_emulation(how, depth > 0)) return true;
    }
    return false;
  }

  bool by_emulation(const Arithmetic& how, bool inside) {
    const auto emulate = [&](bool saturate, bool flush) {
      Arithmetic variant = how;
      variant.emulation.saturate = saturate;
      variant.emulation.flush_to_zero = flush;
      variant.track = false;
      return replayer_.replay(layer_, variant).data;
    };
    try {
      // Unless the format's range makes a difference, this is only rounding, which was allowed for.
      const Tensor unlimited = emulate(false, false);
      const bool overflows = !identical(unlimited, emulate(true, false));
      const char* note = inside ? "overflow inside the kernel" : "overflow inside the layer";
      Arithmetic variant = how;
      variant.emulation.round_sums = overflows && how.emulation.round_sums;
      if (overflows) {
        for (const auto& [saturate, limit] :
             {std::pair(false, kInfinity), std::pair(true, kInfinity),
              std::pair(false, format_of(DType::float16).largest)}) {
          variant.emulation.saturate = saturate;
          variant.emulation.constant_limit = limit;
          if (accept(passes(variant), note, Status::overflow)) return true;
        }
        return false;
      }
      if (how.emulation.round_sums || result_.excess.mismatch != Excess::Mismatch::non_finite)
        return false;
      for (const bool flush : {false, true}) {
        variant.emulation.flush_to_zero = variant.tolerances.flushed_subnormals = flush;
        if (accept(passes(variant), "a small number becomes zero", Status::underflow)) return true;
      }
    } catch (const Unsupported&) {  // NOLINT(bugprone-empty-catch): then it explains nothing.
    }
    return false;
  }

  const Replayer& replayer_;
  const Layer& layer_;
  const Tensor& actual_;
  const Tensor& slack_;
  Arithmetic plain_;
  bool narrow_ = false;  ///< The layer works in a 16-bit format.
  Inspection result_;
};

}  // namespace

const char* name_of(Status status) {
  constexpr std::array kNames{"ok",        "underflow", "overflow",   "unchecked", "inherited",
                              "threshold", "precision", "conversion", "defect",    "input"};
  return kNames.at(static_cast<size_t>(status));
}

Value with_slack(Value value, const Tensor& slack) {
  if (!slack || slack.shape() != value.shape()) return value;
  const auto both = [](double a, double b) { return std::sqrt(a * a + b * b); };
  value.allowance = transform(DType::float64, both, slack, value.allowance);
  return value;
}

Inspection inspect(const Replayer& replayer, const Layer& layer, const Value& expected,
                   const Tensor& actual, const Tensor& slack) {
  // Anything near the limit is settled in float64, where the CPU's kernels make no difference.
  constexpr double kClearlyFine = 0.5;
  Inspection result{Status::ok, judge(with_slack(expected, slack), actual, replayer.arithmetic),
                    expected};
  if (result.excess.score() > kClearlyFine) result = Recheck(replayer, layer, actual, slack).run();
  if (result.status != Status::ok) return result;
  if (const double score = against_quantisation_noise(replayer, layer, expected.data, actual,
                                                      std::exchange(result.fused, {}));
      score > 1 && !slack && result.excess.unjudged == 0 && result.excess.overflows == 0) {
    result.status = Status::defect;
    result.excess.norm = kNormLimit * score;
  } else if (result.excess.overflows > 0) {
    result.status = Status::overflow;
    result.note = "its result is too large for the format";
  } else if (2 * result.excess.unjudged > actual.size()) {
    result.status = Status::unchecked;
    result.note = "rounding inside the layer could change its result without limit; tap more of it";
  }
  return result;
}

}  // namespace layerdiff
