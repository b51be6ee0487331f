// What one kind of target is known to do beyond the plain kernel. An excuse belongs to a target.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace layerdiff {

/// How far a target's fixed-point kernels land from the exact code, beyond their multiplier's
/// error.
struct FixedPoint {
  double steps_of_bias = 0;     ///< A normalisation's.
  double steps_of_softmax = 0;  ///< From rounding it to codes of its own first.
  /// The error of a non-linear function in 16-bit codes, relative to the code. Zero if kernels with
  /// such codes are as exact as the plain one.
  double table_unit = 0;
  bool dequantises_in_fp16 = false;
  /// It rounds after its multiplier, and again after the shift that follows, as gemmlowp does.
  bool rounds_twice = false;

  bool operator==(const FixedPoint&) const = default;
};

struct Profile {
  std::string_view name;
  std::set<std::string_view> variants;  ///< By their ids in judge/variants.
  FixedPoint fixed_point;
  /// Its fp16 has no infinity. It uses that exponent for numbers, and stops at twice the largest.
  bool extended_fp16 = false;

  [[nodiscard]] bool allows(std::string_view variant) const { return variants.contains(variant); }
};

const std::vector<Profile>& all_profiles();
/// For a target of which nothing is known. It has what several vendors' kernels do.
const Profile& unknown_profile();
/// The empty name is that of the unknown one. Throws InputError for a name that none has.
const Profile& profile_named(const std::string& name);

}  // namespace layerdiff
