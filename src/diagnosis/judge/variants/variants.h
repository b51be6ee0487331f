// The legitimate ways for a kernel to round more than the plain one.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "diagnosis/judge/status.h"
#include "diagnosis/judge/variants/attempt.h"

namespace layerdiff {

/// A layer of some target, whether it passes or not.
struct Subject {
  const Replayer& replayer;
  const Layer& layer;
  const Value& expected;
  const Profile& profile;

  [[nodiscard]] bool any_node(bool (*holds)(const Node&)) const {
    return layerdiff::any_node(replayer.graph, layer, holds);
  }
};

struct Variant {
  std::string_view id;
  const char* note;  ///< What the user reads about a layer that needs it.
  /// Whether it is worth trying on this layer.
  bool (*applies)(const Attempt&);
  /// Judges the layer again, with what the variant allows. Nothing if it still fails.
  std::optional<Fit> (*widen)(const Attempt&);
  Status status = Status::ok;  ///< What an explained layer becomes.
  /// For the stated sensitivity: widens `how` by all that the variant could excuse in this layer,
  /// and says whether that is anything. Null if it excuses no larger error than the plain kernel.
  bool (*loosen)(const Subject&, Arithmetic& how) = nullptr;
};

using Variants = std::vector<Variant>;

/// In the order in which they are tried.
const Variants& all_variants();

// The families, one a file.
Variants reading_variants();
Variants fixed_point_variants();
Variants float_kernel_variants();
Variants running_sum_variants();
Variants weight_only_variants();
Variants range_variants();

// The ids that later stages ask for.
inline constexpr std::string_view kHalfSums = "fp16_sums";
inline constexpr std::string_view kSymmetricWeights = "symmetric_weights";
inline constexpr std::string_view kDynamicCodes = "dynamic_codes";
inline constexpr std::string_view kClampedConstant = "clamped_constant";

// Conditions that several families use.
inline bool always(const Attempt& /*attempt*/) { return true; }
inline bool is_narrow(const Attempt& attempt) { return attempt.narrow; }

/// A fixed-point multiplier has 15 bits, which shows in full only in 16-bit codes. Measured on
/// Qualcomm's HTP emulator.
inline constexpr Requantisation kMultiplier{.steps = 0.06, .unit = 0x1p-14};

}  // namespace layerdiff
