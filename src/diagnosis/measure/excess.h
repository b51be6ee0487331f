// A tensor's error over its allowance.
#pragma once

#include <cstdint>
#include <utility>

#include "ops/number_rules.h"

namespace layerdiff {

/// The errors of a correct kernel have a root mean square of less than this many allowances.
inline constexpr double kNormLimit = 2;

/// Qualcomm's HTP widens fp16 to float32 with the lowest bit set. This is two such bits, relative
/// to the value.
inline constexpr double kWideningError = 0x1p-22;

/// BERT's attention mask is -10000, and most others are lower.
inline constexpr double kMaskSize = 1e4;

/// A tensor's error, measured in allowances.
struct Excess {
  enum class Mismatch : uint8_t { none, shape, integers, non_finite };
  Mismatch mismatch = Mismatch::none;
  double norm = 0;
  double peak = 0;
  int64_t worst = 0;  ///< The offset of the peak.
  /// Elements too large for the format, which the target rightly made infinite or the largest.
  int64_t overflows = 0;
  /// Of those, the ones that stop at twice the largest fp16, which only some targets do.
  int64_t beyond_fp16 = 0;
  /// Of quantised elements, those one step above or below what the allowance explains.
  int64_t step_up = 0;
  int64_t step_down = 0;
  int64_t beyond_one_step = 0;
  /// Elements that differ where the allowance has no limit.
  int64_t unjudged = 0;
  /// The norm of the allowance over that of the tensor.
  double allowance = 0;
  bool exact = false;  ///< No error, and none was allowed.

  /// Above 1 for a tensor that a correct kernel cannot have produced.
  [[nodiscard]] double score() const;
  [[nodiscard]] bool passes() const { return score() <= 1; }
};

Excess excess_of(const Value& expected, const Tensor& actual, const Arithmetic& arithmetic);

/// Whether the only errors are the rare, evenly spread single steps of fixed-point hardware.
/// `near_ties` is the number of further steps that a multiplier's error explains.
bool is_requantisation_noise(const Excess& excess, int64_t count, int64_t near_ties = 0);
/// The number of single steps, over the most that such noise has among `count` codes.
double share_of_allowed_steps(const Excess& excess, int64_t count);

/// `value` with `slack` added to its allowance.
Value with_slack(Value value, const Tensor& slack);

/// An output and what it is compared with. Chosen indices are compared by the values they pick.
std::pair<Tensor, Tensor> comparable(const Value& reference, const Tensor& target);

}  // namespace layerdiff
