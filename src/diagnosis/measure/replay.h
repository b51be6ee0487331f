#pragma once

#include <functional>
#include <map>
#include <string>

#include "diagnosis/acquire/taps.h"
#include "diagnosis/profile.h"
#include "runtime/interpreter.h"

namespace layerdiff {

/// A departure from the graph, to see whether it gives what the target gave.
struct Alteration {
  /// Values to use in place of the layer's inputs, or of tensors inside it.
  std::map<std::string, Value> values;
  /// Sees each node's operands and results, if set.
  std::function<void(size_t node, const Values& inputs, const Values& outputs)> observe;
};

/// Recomputes layers of a graph from the target's own inputs to them.
class Replayer {
 public:
  Replayer(const Interpreter& interpreter, const Graph& graph, Taps taps, const Formats& formats,
           const Profile& profile = unknown_profile());

  /// Throws Unsupported if the reference cannot compute the layer, or not from these inputs.
  [[nodiscard]] Value replay(const Layer& layer, const Arithmetic& how,
                             const Alteration& alteration = {}) const;
  /// The plain replay, for layers taken in order: untapped nodes that several share are run once.
  Value replay_next(const Layer& layer);
  /// The same in any arithmetic. `shared` keeps the results of those nodes from call to call.
  [[nodiscard]] Value replay_sharing(const Layer& layer, const Arithmetic& how,
                                     std::map<std::string, Value>& shared) const {
    return run(layer, how, {}, &shared);
  }
  /// With the nodes whose results it borrows.
  [[nodiscard]] Layer whole(const Layer& layer) const;

  [[nodiscard]] Value input(const Layer& layer, const std::string& name,
                            const Arithmetic& how) const;
  /// The target's value of the layer's tensor.
  [[nodiscard]] Tensor actual(const Layer& layer) const {
    return taps.read(layer.tensor, layer.nodes.back());
  }

  const Interpreter& interpreter;
  const Graph& graph;
  Taps taps;
  Arithmetic arithmetic;  ///< The plain kernel: the target's formats, with allowances tracked.
  const Profile* profile;

 private:
  [[nodiscard]] Value run(const Layer& layer, const Arithmetic& how, const Alteration& alteration,
                          std::map<std::string, Value>* shared) const;

  std::map<std::string, Value> shared_;
  size_t shared_batch_ = 0;
};

}  // namespace layerdiff
