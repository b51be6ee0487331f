#include "diagnosis/judge/target_run.h"

#include "diagnosis/align/coding.h"

namespace layerdiff {

NameSet names_in(const Recording& recording) {
  const Names names = recording.names();
  return {names.begin(), names.end()};
}

Tensor TargetRun::read_output(const Recording& recording, const NameSet& given,
                              const std::string& name) const {
  const std::string& executed_name = conversion ? conversion->anchors().at(name).tap : name;
  const Taps::Tap& tap = kernels->taps[executed_name];
  if (!given.contains(tap.recorded_name)) return {};
  Tensor tensor = recording.read(tap.recorded_name);
  if (tap.layout) tensor = tap.layout->apply(tensor);
  return conversion ? Coding(kernels->graph, executed_name).real_numbers(tensor) : tensor;
}

}  // namespace layerdiff
