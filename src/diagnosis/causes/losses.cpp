// Why a layer that is right for its format still loses too much.

#include "diagnosis/causes/losses.h"

#include <algorithm>
#include <cmath>

#include "comparators/metrics.h"
#include "diagnosis/causes/constants.h"
#include "diagnosis/judge/variants/variants.h"
#include "diagnosis/measure/masks.h"
#include "tensor/blocks.h"

namespace layerdiff {
namespace {

Cause explain_overflow(const Suspect& suspect, const Format& format) {
  const Judgement& judgement = suspect.judgement;
  const std::string end = text(", and ", format.name, " ends at ", in_full(format.largest));
  const std::optional<Constant> constant = largest_constant(suspect);
  if (constant && constant->size > format.largest) {
    return {"overflow", text(constant->description, " reaches ", constant->size, end), true,
            "keep this layer in fp32, or rescale the constant into the format's range"};
  }
  const double size = largest_finite(judgement.expected.data);
  if (size > format.largest && judgement.excess.overflows > 0)
    return {"overflow", text("its result reaches ", size, end), true};
  return {"overflow", text(judgement.note, " (", format.name, ")"), true};
}

Cause explain_underflow(const Suspect& suspect, const Format& format) {
  const std::optional<Constant> constant = smallest_scalar(suspect);
  if (!constant || constant->size >= format.smallest_normal)
    return {"underflow", text("a small number becomes zero in ", format.name), true};
  return {"underflow",
          text(constant->description, ", ", constant->size, ", is too small for ", format.name),
          true, "keep this layer in fp32, or raise the constant to at least 1e-4"};
}

Cause find_loss(const Suspect& suspect, const std::optional<Loss>& loss, const TargetRun* target) {
  // All chosen.
  constexpr double kMostBeyondSplit = 1.5;  // The squared error, over what the split has.
  constexpr long double kMostLeft = 0.1L;   // Of the squared error, after an emulation.
  constexpr double kMostRoundings = 4;      // More is not the rounding of normal numbers.
  constexpr int64_t kMostNodesToTell = 3;
  const Judgement& judgement = suspect.judgement;
  const Replayer& replayer = suspect.replayer;
  if (!judgement.expected) return {kUnknownCause, judgement.note};
  const Format& format = replayer.arithmetic.formats.of(judgement.expected.type);
  if (judgement.status == Status::overflow) return explain_overflow(suspect, format);
  if (judgement.status == Status::underflow) return explain_underflow(suspect, format);
  if (judgement.excess.unjudged > 0)
    return {kUnknownCause,
            "on these inputs its result is undefined, or can jump with any rounding"};
  if (loss) {
    // The split counts only if it accounts for the error that the target shows.
    const double seen = error_beside_masks(replayer.graph, suspect.layer.tensor,
                                           judgement.expected.data, suspect.actual);
    if (seen < kMostBeyondSplit * (loss->weights + loss->rounding + loss->clipping))
      return explain_quantised(suspect, *loss, target);
    if (judgement.variant != kDynamicCodes)
      return {kUnknownCause, "it loses more than its quantisers explain; tap more of it"};
  }
  if (judgement.variant == kDynamicCodes)
    return {"rounding", judgement.note, true, "leave this layer's weights in float"};

  const double own = relative_l2(compare(judgement.expected.data, suspect.actual));
  if (const std::optional<Cause> jump = explain_jump(suspect)) return *jump;
  Arithmetic how = replayer.arithmetic.untracked();
  how.emulation.round_nodes = true;
  const auto reproduces = [&](const Arithmetic& arithmetic) {
    const Statistics left =
        compare(replayer.replay(suspect.layer, arithmetic).data, suspect.actual);
    return !left.incomparable() &&
           left.error_squares <
               kMostLeft * compare(judgement.expected.data, suspect.actual).error_squares;
  };
  Arithmetic flushing = how;
  flushing.emulation.flush_to_zero = true;
  int64_t errors = 0;
  int64_t tiny = 0;
  each(
      [&](double y, double t) {
        errors += y != t ? 1 : 0;
        tiny += y != t && std::abs(y) < format.smallest_normal ? 1 : 0;
      },
      judgement.expected.data, suspect.actual);
  if ((tiny > 0 && (2 * tiny > errors || own > kMostRoundings * format.unit) && reproduces(how)) ||
      (!reproduces(how) && reproduces(flushing))) {
    return {"underflow",
            text("values below ", format.smallest_normal, " lose their digits or become zero in ",
                 format.name),
            true};
  }
  if (reproduces(how))
    return {"rounding",
            text("its rounding to ", format.name, " is magnified by the layers after it"), true};
  if (judgement.variant == kHalfSums ||
      (how.formats.accumulator != nullptr && how.formats.accumulator->type == DType::float16)) {
    how.formats.accumulator = &format_of(DType::float16);
    how.emulation.round_sums = true;
    return {"accumulation", "the running sums are rounded to fp16", reproduces(how)};
  }
  Cause cause = explain_fault(suspect);
  if (cause.confirmed) return cause;
  static const NameSet kApproximated{"Sigmoid", "Tanh",     "Erf", "Gelu", "Exp",
                                     "Log",     "Softplus", "Sin", "Cos",  "Softmax"};
  const Place place = place_of(replayer.graph, suspect.layer);
  // A model of another format has its own name for the operator, and helper nodes beside it.
  const auto is_own = [](const std::string& node) { return node == name_of_whole(node); };
  const bool is_alone = suspect.layer.nodes.size() == 1;
  if (kApproximated.contains(is_alone ? replayer.graph.node(suspect.layer.nodes[0]).op
                                      : place.op)) {
    return {
        "approximation",
        text(place.op,
             " is accurate only in absolute terms, and later layers magnify its relative error of ",
             own)};
  }
  if (std::ranges::count_if(place.nodes, is_own) > kMostNodesToTell)
    return {kUnknownCause,
            "its nodes are not tapped, so a fault inside it cannot be told from rounding"};
  return {kUnknownCause, "its error is within rounding, but later layers magnify it"};
}

}  // namespace

Cause explain_loss(const Suspect& suspect, const std::optional<Loss>& loss,
                   const TargetRun* target) {
  Cause cause = find_loss(suspect, loss, target);
  const Value& expected = suspect.judgement.expected;
  if (!cause.remedy.empty() || loss || !expected || !is_float(expected.type)) return cause;
  // The usual remedies ask for fp32, which this layer may have already.
  const bool has_fp32 = bits_of(suspect.replayer.arithmetic.formats.of(expected.type).type) >= 32;
  if (has_fp32 && (cause.id == "overflow" || cause.id == "underflow")) {
    cause.remedy = "rescale this layer's input, so that its values stay in range";
  } else if (has_fp32 && (cause.id == "rounding" || cause.id == kUnknownCause)) {
    cause.remedy = "rewrite the layers after this one so that they magnify its rounding less";
  } else if (cause.id == "rounding") {
    cause.remedy = "keep this layer in fp32";
  }
  return cause;
}

}  // namespace layerdiff
