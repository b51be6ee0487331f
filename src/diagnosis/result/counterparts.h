// Which layer of an earlier result is which of this one, though the model was exported again.
#pragma once

#include <string>
#include <vector>

#include "tensor/recording.h"

namespace layerdiff {

struct ListedLayer {
  std::string name;
  std::string tensor;
  std::string op;
};

/// From the tensor of each layer of `now` to that of its counterpart in `before`. Both are in graph
/// order. A layer that could be any of several has none.
NameMap counterparts(const std::vector<ListedLayer>& before, const std::vector<ListedLayer>& now);

}  // namespace layerdiff
