// One pass over the layers of the graph that the target ran.
#pragma once

#include <functional>
#include <vector>

#include "diagnosis/align/input_faults.h"
#include "diagnosis/judge/judgement.h"

namespace layerdiff {

enum class Origin : uint8_t {
  known,    ///< The taps are surely in the graph's layouts, and from the graph's inputs.
  dump,     ///< They may not be.
  windows,  ///< As `known`, but far apart, so that any layer may have a part in a narrow format.
};

/// One judged layer, while its tensors are still in memory.
struct Step {
  const Layer& layer;
  const Judgement& judgement;
  const Tensor& actual;
  const std::vector<InputFault>& input_faults;  ///< Those that this layer brought to light.
};

/// Judges each layer from the target's own inputs to it, and hands it to `visit`. What it learns
/// of the taps on the way, such as a dump's layouts, stays in the replayer.
void walk(Replayer& replayer, const std::vector<Layer>& layers, Origin origin,
          const std::function<void(const Step&)>& visit);

}  // namespace layerdiff
