// Whether a correct kernel could have produced a layer's tensor.
#pragma once

#include <string>
#include <string_view>

#include "diagnosis/judge/status.h"
#include "diagnosis/measure/excess.h"
#include "diagnosis/measure/replay.h"

namespace layerdiff {

/// A score above this is settled in float64, where the CPU's kernels make no difference. Chosen:
/// half the limit.
inline constexpr double kClearlyFine = 0.5;

struct Judgement {
  Status status = Status::ok;
  Excess excess;
  Value expected;            ///< By the plain kernel. Absent if unchecked.
  std::string note;          ///< For the user: what explains the layer, or why it is unchecked.
  std::string_view variant;  ///< The id of the variant that explains the layer, if it needs one.
  bool rechecked = false;    ///< `expected` was computed again, in float64.
  bool as_declared =
      false;  ///< It shows no sign of the run's narrow format, and was not held to it.
};

/// Judges `actual` against `expected`, the plain replay. Before it accuses the layer it rechecks
/// in float64 and tries the variants that the replayer's profile allows. A `remark` is one only
/// until its impact is known. `slack` is the allowance, if any, that `actual` brings with it.
Judgement judge_layer(const Replayer& replayer, const Layer& layer, const Value& expected,
                      const Tensor& actual, const Tensor& slack = {});

/// Judgements are kept without `expected`, or memory would grow with the model. This computes it
/// again.
Judgement with_expected(const Replayer& replayer, const Layer& layer, Judgement judgement);

}  // namespace layerdiff
