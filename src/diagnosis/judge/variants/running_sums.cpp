// Long sums whose rounding errors build up.

#include <algorithm>
#include <cmath>

#include "comparators/metrics.h"
#include "diagnosis/judge/variants/variants.h"
#include "graph/quantisers.h"

namespace layerdiff {
namespace {

/// Chosen: a sum in another order may be this many times further off than the emulated one.
constexpr double kOtherOrder = 4;

/// Chosen: the emulated sums of fewer elements can all be nearly right by chance.
constexpr int64_t kFewElements = 16;

/// Below a clamp, an allowance drops to nothing where the result is surely cut off. Then one
/// element decides the score, and only the errors themselves can be compared.
bool is_of_like_size(const Attempt& attempt, const Tensor& sums, const Excess& of_sums) {
  if (attempt.excess.score() <= kOtherOrder * of_sums.score()) return true;
  if (!attempt.any_node(is_clamp)) return false;
  const Statistics seen = compare(attempt.expected.data, attempt.actual);
  const Statistics emulated = compare(attempt.expected.data, sums);
  return std::sqrt(mse(seen)) <= kOtherOrder * std::sqrt(mse(emulated)) &&
         max_abs(seen) <= kOtherOrder * max_abs(emulated);
}

/// The allowances of these variants are wide enough to hide real faults. So the error must also
/// have the size and the look of that of a real running sum on the same data.
std::optional<Fit> as_running_sum(const Attempt& attempt, const Format* accumulator) {
  Arithmetic loose = attempt.plain;
  loose.tolerances.coherent_sums = true;
  loose.formats.accumulator = accumulator;
  if (!attempt.fit(loose)) return std::nullopt;

  Arithmetic emulated = loose.untracked();
  emulated.emulation = {
      .round_nodes = true, .round_sums = true, .constant_limit = format_of(DType::float16).largest};
  const Tensor sums = attempt.replayer.replay(attempt.layer, emulated).data;
  const Excess& seen = attempt.excess;
  const Excess of_sums = excess_of(attempt.expected, sums, attempt.plain);
  if (!is_of_like_size(attempt, sums, of_sums) ||
      !attempt.is_noise_like(texture_of(attempt.expected, sums)))
    return std::nullopt;

  const double widening = std::max(of_sums.norm * kOtherOrder / kNormLimit, 1.0);
  return Fit{{.norm = std::min(seen.norm / widening, kNormLimit),
              .peak = seen.peak / std::max({of_sums.score() * kOtherOrder, seen.score(), 1.0}),
              .allowance = seen.allowance * widening}};
}

bool is_only_inexact(const Attempt& attempt) {
  return attempt.excess.mismatch == Excess::Mismatch::none;
}

std::optional<Fit> as_coherent_sums(const Attempt& attempt) {
  return as_running_sum(attempt, attempt.plain.formats.accumulator);
}

bool may_sum_in_fp16(const Attempt& attempt) {
  const Formats& formats = attempt.plain.formats;
  return is_only_inexact(attempt) && attempt.narrow && formats.accumulator == nullptr &&
         formats.of(attempt.expected.type).type != DType::bfloat16;
}

std::optional<Fit> as_half_sums(const Attempt& attempt) {
  const Format* half = &format_of(DType::float16);
  if (auto fit = as_running_sum(attempt, half)) return fit;
  if (attempt.actual.size() >= kFewElements) return std::nullopt;
  Arithmetic random_walk = attempt.plain;
  random_walk.formats.accumulator = half;
  return attempt.fit(random_walk);
}

bool add_half_sums(const Subject& subject, Arithmetic& how) {
  const bool narrow = how.formats.of(subject.expected.type).type == DType::float16;
  const auto sums = [](const Node& node) {
    return multiplies(node) || node.op.starts_with("Reduce") || node.op.ends_with("AveragePool") ||
           node.op.ends_with("Normalization") || node.op.ends_with("Softmax") ||
           node.op == "CumSum";
  };
  if (!narrow || how.formats.accumulator != nullptr || !subject.any_node(sums)) return false;
  how.formats.accumulator = &format_of(DType::float16);
  return true;
}

}  // namespace

Variants running_sum_variants() {
  return {
      {"coherent_sums", "sums whose errors share a sign", is_only_inexact, as_coherent_sums},
      {kHalfSums, "fp16 accumulation", may_sum_in_fp16, as_half_sums, Status::ok, add_half_sums},
  };
}

}  // namespace layerdiff
