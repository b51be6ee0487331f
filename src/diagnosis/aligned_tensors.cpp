#include "diagnosis/aligned_tensors.h"

namespace layerdiff {

const Replayer& AlignedTensors::side(bool executed) const {
  return executed ? *target_.kernels : target_.source();
}

Names AlignedTensors::names(bool executed) const {
  const Taps& taps = side(executed).taps;
  NameSet names = taps.tensors();
  for (const auto& [name, tensor] : taps.inputs()) names.insert(name);
  return {names.begin(), names.end()};
}

Tensor AlignedTensors::read(const std::string& name, bool executed) const {
  const Replayer& replayer = side(executed);
  const auto input = replayer.taps.inputs().find(name);
  if (input != replayer.taps.inputs().end()) return input->second;
  return replayer.taps.read(name, replayer.graph.producer(name).value_or(0));
}

NameMap AlignedTensors::anchors() const {
  NameMap taps;
  if (!target_.conversion) return taps;
  for (const auto& [name, anchor] : target_.conversion->anchors()) taps[name] = anchor.tap;
  return taps;
}

}  // namespace layerdiff
