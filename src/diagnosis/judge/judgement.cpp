#include "diagnosis/judge/judgement.h"

#include <algorithm>
#include <cmath>

#include "diagnosis/judge/quantisation_noise.h"
#include "diagnosis/judge/slight.h"
#include "diagnosis/judge/variants/variants.h"
#include "graph/quantisers.h"
#include "tensor/blocks.h"

namespace layerdiff {
namespace {

struct Rechecked {
  Judgement judgement;
  Tensor fused;  ///< See Fit.
};

struct Excuse {
  const Variant* variant;
  Fit fit;
};

/// The first variant of the attempt's profile that fits, in the table's order. Those that
/// `tried` allows are passed over, if it is given.
std::optional<Excuse> first_excuse(const Attempt& attempt, const Profile* tried = nullptr) {
  for (const Variant& variant : all_variants()) {
    if (tried != nullptr && tried->allows(variant.id)) continue;
    if (!attempt.profile->allows(variant.id) || !variant.applies(attempt)) continue;
    if (const std::optional<Fit> fit = variant.widen(attempt)) return Excuse{&variant, *fit};
  }
  return std::nullopt;
}

std::string needs_profile(const Profile& profile, const std::string& excuse) {
  return text("only one kind of target is known to do this (", excuse,
              "); if yours is one, give --profile ", profile.name);
}

/// For an unknown target: the note for a layer that one vendor's profile would accept.
std::optional<std::string> vendors_excuse(Attempt attempt) {
  const Profile& unknown = unknown_profile();
  for (const Profile& profile : all_profiles()) {
    attempt.profile = &profile;
    const bool other_constants =
        profile.fixed_point != unknown.fixed_point && attempt.any_node(is_quantised);
    if (const auto excuse = first_excuse(attempt, other_constants ? nullptr : &unknown))
      return needs_profile(profile, excuse->variant->note);
  }
  return std::nullopt;
}

/// In float64, and then by each variant of the target's profile.
Rechecked recheck(const Attempt& attempt) {
  Judgement judgement{.excess = attempt.excess, .expected = attempt.expected, .rechecked = true};
  if (attempt.excess.passes()) return {judgement};
  judgement.status = Status::defect;
  if (attempt.excess.mismatch == Excess::Mismatch::shape) return {judgement};
  if (const std::optional<Excuse> excuse = first_excuse(attempt)) {
    judgement.status = excuse->variant->status;
    judgement.variant = excuse->variant->id;
    judgement.note = excuse->variant->note;
    judgement.excess = excuse->fit.excess;
    judgement.excess.exact = false;
    // An emulated overflow says nothing about how small a fault would have been seen.
    if (judgement.status != Status::ok) judgement.excess.allowance = attempt.excess.allowance;
    return {judgement, excuse->fit.fused};
  }
  const bool unknown = attempt.profile == &unknown_profile();
  if (const auto note = unknown ? vendors_excuse(attempt) : std::nullopt) {
    judgement.status = Status::unchecked;
    judgement.note = *note;
  } else if (const auto deviation = slight_deviation(attempt)) {
    judgement.status = Status::remark;
    judgement.note = *deviation;
  }
  return {judgement};
}

/// For a layer whose results stop at twice the largest fp16, under a profile that has no such fp16.
Judgement without_extended_fp16(const Profile& profile, Judgement judgement) {
  judgement.status = Status::defect;
  judgement.excess.mismatch = Excess::Mismatch::non_finite;
  if (&profile != &unknown_profile()) return judgement;
  judgement.status = Status::unchecked;
  judgement.note = needs_profile(*std::ranges::find(all_profiles(), true, &Profile::extended_fp16),
                                 "fp16 without an infinity");
  return judgement;
}

/// Whether any code is more than one step from the replay's.
bool is_steps_off(const Value& expected, const Tensor& actual) {
  constexpr double kBeyondOneStep = 1.5;
  if (!expected.step) return false;
  bool found = false;
  each([&](double y, double step, double t) { found |= std::abs(t - y) > kBeyondOneStep * step; },
       expected.data, expected.step, actual);
  return found;
}

}  // namespace

Judgement judge_layer(const Replayer& replayer, const Layer& layer, const Value& expected,
                      const Tensor& actual, const Tensor& slack) {
  Rechecked found{{.excess = excess_of(with_slack(expected, slack), actual, replayer.arithmetic),
                   .expected = expected}};
  if (found.judgement.excess.score() > kClearlyFine)
    found = recheck(Attempt(replayer, layer, actual, slack));
  Judgement& judgement = found.judgement;
  Excess& excess = judgement.excess;
  if (excess.passes() && excess.beyond_fp16 > 0 && !replayer.profile->extended_fp16)
    return without_extended_fp16(*replayer.profile, judgement);
  if (judgement.status != Status::ok) return judgement;

  // Chosen: half the noise. A fault that moves codes by a quarter of a step gives more.
  constexpr double kRough = 0.2;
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
  } else if (over_noise > kRough || (over_noise > 0 && is_steps_off(expected, actual))) {
    judgement.variant = kUntappedQuantisers;
    judgement.note = "only its untapped quantisers explain its error, and could hide a small fault";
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
