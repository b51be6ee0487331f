#include "diagnosis/sighting.h"

#include <utility>

namespace layerdiff {

Sighting::Sighting(Diagnosis diagnosis, TensorMap inputs, Observation recorded)
    : diagnosis_(std::move(diagnosis)),
      inputs_(std::move(inputs)),
      recorded_(std::move(recorded)),
      examination_(diagnosis_, inputs_, recorded_, nullptr, nullptr) {
  examination_.measure();  // Layouts and anchors are learnt on the way.
}

const Replayer& Sighting::side(bool executed) const {
  return executed ? *examination_.kernels_ : examination_.source();
}

Names Sighting::names(bool executed) const {
  const Taps& taps = side(executed).taps;
  NameSet names = taps.tensors();
  for (const auto& [name, tensor] : taps.inputs()) names.insert(name);
  return {names.begin(), names.end()};
}

Tensor Sighting::read(const std::string& name, bool executed) const {
  const Replayer& replayer = side(executed);
  const auto input = replayer.taps.inputs().find(name);
  if (input != replayer.taps.inputs().end()) return input->second;
  return replayer.taps.read(name, replayer.graph.producer(name).value_or(0));
}

NameMap Sighting::anchors() const {
  NameMap taps;
  if (!examination_.conversion_) return taps;
  for (const auto& [name, anchor] : examination_.conversion_->anchors()) taps[name] = anchor.tap;
  return taps;
}

}  // namespace layerdiff
