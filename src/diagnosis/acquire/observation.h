#pragma once

#include <memory>
#include <vector>

#include "graph/cut.h"
#include "tensor/recording.h"

namespace layerdiff {

/// One run of the target. It holds all that is needed to judge the layers that end at `first_node`
/// or later, up to where the next batch starts.
struct Batch {
  size_t first_node = 0;
  std::shared_ptr<Recording> recording;
};

/// What a target gave on one sample.
struct Observation {
  std::vector<Batch> tapped;
  std::shared_ptr<Recording> untapped;  ///< The outputs of a run without taps, if there was one.
  NameMap fallen_back;                  ///< Nodes that ran on another device, each with the reason.
  NameMap opaque;  ///< Tensors that the target made in a way that cannot be replayed, and why.
  NameMap files;   ///< Where each tensor was read, if its file does not state a shape.
  bool verbatim = false;       ///< Though recorded, its inputs and layouts are surely the graph's.
  NameSet maybe_channel_last;  ///< Tensors that the target may hold so, whatever their shapes say.
  NameSet in_own_layout;       ///< Tensors that it surely holds as the graph does.
};

}  // namespace layerdiff
