// Constants and inner results that are too large or too small for the format. These variants round
// as the target would, instead of allowing for it.

#include <cstdint>
#include <utility>

#include "diagnosis/judge/variants/variants.h"

namespace layerdiff {
namespace {

/// The limit to which onnxconverter-common clamps constants by default.
constexpr double kConverterLimit = 1e4;

std::optional<Fit> with_clamped_constants(const Attempt& attempt) {
  for (const double limit : {format_of(DType::float16).largest, kConverterLimit}) {
    Arithmetic clamped = attempt.plain;
    clamped.emulation.constant_limit = limit;
    if (auto fit = attempt.fit(clamped)) return fit;
  }
  return std::nullopt;
}

/// What the target rounds to its format. Each includes those before it.
enum class Rounded : uint8_t { nodes, steps, sums };

Arithmetic emulating(const Attempt& attempt, Rounded rounded) {
  Arithmetic how = attempt.plain;
  how.emulation.round_nodes = true;
  how.emulation.round_steps = rounded >= Rounded::steps;
  how.emulation.round_sums = rounded == Rounded::sums;
  if (rounded == Rounded::sums && attempt.narrow && how.formats.accumulator == nullptr)
    how.formats.accumulator = &format_of(DType::float16);
  return how;
}

/// Whether the format's range makes a difference. Nothing if the layer cannot be emulated.
std::optional<bool> overflows(const Attempt& attempt, const Arithmetic& how) {
  Arithmetic saturating = how.untracked();
  saturating.emulation.saturate = true;
  try {
    const Tensor unlimited = attempt.replayer.replay(attempt.layer, how.untracked()).data;
    return !identical(unlimited, attempt.replayer.replay(attempt.layer, saturating).data);
  } catch (const Unsupported&) {
    return std::nullopt;
  }
}

/// Without an overflow this would be only rounding, which the plain kernel allows for.
template <Rounded kRounded>
std::optional<Fit> with_overflow(const Attempt& attempt) {
  Arithmetic how = emulating(attempt, kRounded);
  if (!overflows(attempt, how).value_or(false)) return std::nullopt;
  // It gives infinities, or the largest number, or infinities except for clamped constants.
  for (const auto& [saturate, constant_limit] :
       {std::pair(false, kInfinity), std::pair(true, kInfinity),
        std::pair(false, format_of(DType::float16).largest)}) {
    how.emulation.saturate = saturate;
    how.emulation.constant_limit = constant_limit;
    if (auto fit = attempt.fit(how)) return fit;
  }
  return std::nullopt;
}

/// An underflow exceeds the allowance only where something is then divided by the zero.
bool has_wrong_nan_or_inf(const Attempt& attempt) {
  return attempt.excess.mismatch == Excess::Mismatch::non_finite;
}

template <Rounded kRounded>
std::optional<Fit> with_underflow(const Attempt& attempt) {
  Arithmetic how = emulating(attempt, kRounded);
  if (overflows(attempt, how).value_or(true)) return std::nullopt;
  if (auto fit = attempt.fit(how)) return fit;
  how.emulation.flush_to_zero = true;
  how.tolerances.flushed_subnormals = true;
  return attempt.fit(how);
}

}  // namespace

Variants range_variants() {
  constexpr const char* kInKernel = "overflow inside the kernel";
  constexpr const char* kVanishes = "a small number becomes zero";
  return {
      {kClampedConstant, "a constant is clamped to the format's range", is_narrow,
       with_clamped_constants, Status::overflow},
      {"node_overflow", "overflow inside the layer", always, with_overflow<Rounded::nodes>,
       Status::overflow},
      {"node_underflow", kVanishes, has_wrong_nan_or_inf, with_underflow<Rounded::nodes>,
       Status::underflow},
      {"step_overflow", kInKernel, always, with_overflow<Rounded::steps>, Status::overflow},
      {"step_underflow", kVanishes, has_wrong_nan_or_inf, with_underflow<Rounded::steps>,
       Status::underflow},
      {"sum_overflow", kInKernel, always, with_overflow<Rounded::sums>, Status::overflow},
  };
}

}  // namespace layerdiff
