// Whether a correct kernel could have produced a layer's tensor.
#pragma once

#include <cstdint>
#include <string>

#include "diagnosis/judge.h"
#include "diagnosis/replay.h"

namespace layerdiff {

/// From the most harmless to the most harmful.
enum class Status : uint8_t {
  ok,
  underflow,  ///< Right for its format, in which something became zero.
  overflow,   ///< Right for its format, for which something was too large.
  unchecked,
  inherited,  ///< Wrong, but it shares untapped nodes with an earlier finding.
  threshold,
  precision,
  conversion,
  defect,
  input,
};

const char* name_of(Status status);

struct Inspection {
  Status status = Status::ok;
  Excess excess;
  Value expected;          ///< By the plain kernel. Absent if unchecked.
  std::string note;        ///< The variant that explains the layer, or why it is unchecked.
  bool half_sums = false;  ///< The variant is fp16 accumulation.
  Tensor fused;  ///< The result of the variant, if that is a fused kernel which skips quantisers.
};

/// Judges `actual` against `expected`, the plain replay. Before it accuses the layer it rechecks
/// in float64 and tries the legitimate variants of the kernel. `slack` is the allowance, if any,
/// that `actual` brings with it.
Inspection inspect(const Replayer& replayer, const Layer& layer, const Value& expected,
                   const Tensor& actual, const Tensor& slack = {});

/// `value` with `slack` added to its allowance.
Value with_slack(Value value, const Tensor& slack);

}  // namespace layerdiff
