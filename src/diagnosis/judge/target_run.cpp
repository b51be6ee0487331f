#include "diagnosis/judge/target_run.h"

#include <algorithm>

#include "diagnosis/align/coding.h"

namespace layerdiff {

Tensor TargetRun::read_output(const Recording& recording, const std::string& name) const {
  const std::string& executed_name = conversion ? conversion->anchors().at(name).tap : name;
  const Taps::Tap& tap = kernels->taps[executed_name];
  if (std::ranges::count(recording.names(), tap.recorded_name) == 0) return {};
  Tensor tensor = recording.read(tap.recorded_name);
  if (tap.layout) tensor = tap.layout->apply(tensor);
  return conversion ? Coding(kernels->graph, executed_name).real_numbers(tensor) : tensor;
}

}  // namespace layerdiff
