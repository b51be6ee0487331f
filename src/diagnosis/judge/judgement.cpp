#include "diagnosis/judge/judgement.h"

#include "diagnosis/judge/quantisation_noise.h"
#include "diagnosis/judge/variants/variants.h"

namespace layerdiff {
namespace {

struct Rechecked {
  Judgement judgement;
  Tensor fused;  ///< See Fit.
};

/// In float64, and then by each variant in the table's order. The first that fits is accepted.
Rechecked recheck(const Attempt& attempt) {
  Judgement judgement{.excess = attempt.excess, .expected = attempt.expected, .rechecked = true};
  if (attempt.excess.passes()) return {judgement};
  judgement.status = Status::defect;
  if (attempt.excess.mismatch == Excess::Mismatch::shape) return {judgement};
  for (const Variant& variant : all_variants()) {
    if (!variant.applies(attempt)) continue;
    const std::optional<Fit> fit = variant.widen(attempt);
    if (!fit) continue;
    judgement.status = variant.status;
    judgement.variant = variant.id;
    judgement.note = variant.note;
    judgement.excess = fit->excess;
    judgement.excess.exact = false;
    // An emulated overflow says nothing about how small a fault would have been seen.
    if (variant.status != Status::ok) judgement.excess.allowance = attempt.excess.allowance;
    return {judgement, fit->fused};
  }
  return {judgement};
}

}  // namespace

Judgement judge_layer(const Replayer& replayer, const Layer& layer, const Value& expected,
                      const Tensor& actual, const Tensor& slack) {
  Rechecked found{{.excess = excess_of(with_slack(expected, slack), actual, replayer.arithmetic),
                   .expected = expected}};
  if (found.judgement.excess.score() > kClearlyFine)
    found = recheck(Attempt(replayer, layer, actual, slack));
  Judgement& judgement = found.judgement;
  if (judgement.status != Status::ok) return judgement;

  Excess& excess = judgement.excess;
  const double over_noise =
      against_quantisation_noise(replayer, layer, expected.data, actual, found.fused);
  if (over_noise > 1 && !slack && excess.unjudged == 0 && excess.overflows == 0) {
    judgement.status = Status::defect;
    excess.norm = kNormLimit * over_noise;
  } else if (excess.overflows > 0) {
    judgement.status = Status::overflow;
    judgement.note = "its result is too large for the format";
  } else if (2 * excess.unjudged > actual.size()) {
    judgement.status = Status::unchecked;
    judgement.note =
        "rounding inside the layer could change its result without limit; tap more of it";
  }
  return judgement;
}

Judgement with_expected(const Replayer& replayer, const Layer& layer, Judgement judgement) {
  Arithmetic how = replayer.arithmetic;
  how.wide = judgement.rechecked;
  judgement.expected = replayer.replay(layer, how);
  return judgement;
}

}  // namespace layerdiff
