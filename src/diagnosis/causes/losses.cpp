// Why a layer that is right for its format still loses too much.

#include <algorithm>
#include <cmath>

#include "comparators/metrics.h"
#include "diagnosis/causes/causes.h"
#include "diagnosis/judge/variants/variants.h"
#include "tensor/blocks.h"

namespace layerdiff {
namespace {

double median(std::vector<double> values) {
  std::erase_if(values, [](double v) { return v == 0 || !std::isfinite(v); });
  if (values.empty()) return 0;
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

/// Four digits would turn the well-known end of fp16 into 6.55e+04.
std::string largest_in_full(const Format& format) {
  return format.type == DType::float16 ? text(std::lround(format.largest)) : text(format.largest);
}

/// What stretches the range of a quantised tensor, as the end of a sentence.
std::string what_stretches(const Suspect& suspect) {
  // All chosen. The highest mask in use is -10000, less what is added to it.
  constexpr double kFarLarger = 8;
  constexpr double kHighestMask = -9000;
  constexpr double kMaskOverValues = 100;
  std::string reason;
  Alteration watching;
  watching.observe = [&](size_t id, const Values& inputs, const Values&) {
    if (suspect.replayer.graph.node(id).op != "Concat" || !is_float(inputs.front().type)) return;
    std::vector<double> sizes;
    for (const Value& part : inputs) sizes.push_back(largest_finite(part.data));
    const auto [least, most] = std::ranges::minmax(sizes);
    if (most > kFarLarger * least)
      reason =
          text(", because a Concat gives parts that reach ", least, " and ", most, " one scale");
  };
  const Tensor y = suspect.replayer.replay(suspect.layer, {}, watching).data;
  if (!reason.empty()) return reason;
  const std::vector<double> values = y.doubles();
  if (const double least = std::ranges::min(values);
      least <= kHighestMask && -least > kMaskOverValues * std::ranges::max(values)) {
    return text(", because a mask constant of ", least, " stretches its range");
  }
  for (const int64_t axis : {int64_t{1}, y.rank() - 1}) {
    if (y.rank() < 2) break;
    const int64_t inner = count_of(y.shape(), axis + 1, y.rank());
    std::vector<double> peaks(y.dim(axis));
    for (int64_t i = 0; i < y.size(); ++i) {
      double& peak = peaks[i / inner % y.dim(axis)];
      peak = std::max(peak, std::abs(values[i]));
    }
    const auto top = std::ranges::max_element(peaks);
    if (*top > kFarLarger * median(peaks)) {
      return text(", because the outlier channel ", top - peaks.begin(), " of axis ", axis,
                  " reaches ", *top, " where a typical one reaches ", median(peaks));
    }
  }
  return text(" for values that reach ", largest_finite(y));
}

Cause explain_quantised(const Suspect& suspect, const Loss& loss) {
  // The split is a replay of the target's own graph, whose kernels were found right.
  if (loss.clipping >= std::max(loss.rounding, loss.weights)) {
    return {"clipping",
            text("its values reach ", largest_finite(suspect.judgement.expected.data),
                 ", but a quantiser's range is narrower; the result stops at ",
                 largest_finite(suspect.actual)),
            true};
  }
  if (loss.weights > loss.rounding)
    return {"coarse_scale", "the quantised weights are too coarse", true};
  return {"coarse_scale", "a quantiser's step is too coarse" + what_stretches(suspect), true};
}

}  // namespace

Cause explain_loss(const Suspect& suspect, const std::optional<Loss>& loss) {
  // All chosen.
  constexpr long double kMostBeyondSplit = 1.5L;  // The squared error, over what the split has.
  constexpr long double kMostLeft = 0.1L;         // Of the squared error, after an emulation.
  constexpr double kMostRoundings = 4;            // More is not the rounding of normal numbers.
  constexpr size_t kMostNodesToTell = 3;
  const Judgement& judgement = suspect.judgement;
  const Replayer& replayer = suspect.replayer;
  if (!judgement.expected) return {kUnknownCause, judgement.note};
  const Format& format = replayer.arithmetic.formats.of(judgement.expected.type);
  if (judgement.status == Status::overflow) {
    const double size = largest_finite(judgement.expected.data);
    return {"overflow",
            size > format.largest && judgement.excess.overflows > 0
                ? text("its result reaches ", size, ", and ", format.name, " ends at ",
                       largest_in_full(format))
                : text(judgement.note, " (", format.name, ")"),
            true};
  }
  if (judgement.status == Status::underflow)
    return {"underflow", text("a constant or an epsilon is flushed to zero in ", format.name),
            true};
  if (judgement.excess.unjudged > 0)
    return {kUnknownCause,
            "on these inputs its result is undefined, or can jump with any rounding"};
  if (loss) {
    // The split counts only if it accounts for the error that the target shows.
    const long double seen = compare(judgement.expected.data, suspect.actual).error_squares;
    if (seen < kMostBeyondSplit * (loss->weights + loss->rounding + loss->clipping))
      return explain_quantised(suspect, *loss);
    return {kUnknownCause, "it loses more than its quantisers explain; tap more of it"};
  }

  const double own = relative_l2(compare(judgement.expected.data, suspect.actual));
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
  if (kApproximated.contains(place.op)) {
    return {
        "approximation",
        text(place.op,
             " is accurate only in absolute terms, and later layers magnify its relative error of ",
             own)};
  }
  if (place.nodes.size() > kMostNodesToTell)
    return {kUnknownCause,
            "its nodes are not tapped, so a fault inside it cannot be told from rounding"};
  return {kUnknownCause, "its error is within rounding, but later layers magnify it"};
}

}  // namespace layerdiff
