#pragma once

#include <array>
#include <cstdint>

namespace layerdiff {

/// The state of one layer, from the most harmless to the most harmful. Checkpoints store the
/// numbers.
enum class Status : uint8_t {
  ok,
  remark,     ///< Not what a correct kernel gives, but too close to matter.
  underflow,  ///< Right for its format, in which something became zero.
  overflow,   ///< Right for its format, for which something was too large.
  unchecked,
  inherited,   ///< Wrong, but perhaps only through an earlier layer's fault.
  threshold,   ///< Its total error fails a threshold of the user's.
  precision,   ///< Right for its format, and blamed for the outputs' error.
  conversion,  ///< The target's model means something else here.
  defect,      ///< No correct kernel gives its tensor.
  input,       ///< No layer has it. Released programs compare a finding's kind with it.
};

inline const char* name_of(Status status) {
  constexpr std::array kNames{"ok",         "remark",    "underflow", "overflow",
                              "unchecked",  "inherited", "threshold", "precision",
                              "conversion", "defect",    "input"};
  return kNames.at(static_cast<size_t>(status));
}

}  // namespace layerdiff
