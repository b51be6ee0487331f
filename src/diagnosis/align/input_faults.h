// Inputs that reached the target in the wrong layout, channel order or scale.
#pragma once

#include <optional>
#include <string>

#include "diagnosis/measure/replay.h"

namespace layerdiff {

/// A graph input that reached the target in another form than the user gave it.
struct InputFault {
  std::string input;
  std::string cause;
  std::string text;
  bool confirmed = false;
  Tensor seen;
};

/// Compares an input that the target recorded with the one that the user gave.
std::optional<InputFault> compare_input(const std::string& name, const Tensor& given,
                                        const Tensor& recorded, const Formats& formats);

/// For an input that was not recorded: a usual mistake with it that makes `layer` come out right.
std::optional<InputFault> explain_by_input(const Replayer& replayer, const Layer& layer,
                                           const std::string& name);

}  // namespace layerdiff
