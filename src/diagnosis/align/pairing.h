// Pairing the tensors of the user's model with a target's, where names are of no help.
#pragma once

#include <map>
#include <string>

#include "diagnosis/align/candidates.h"
#include "runtime/interpreter.h"

namespace layerdiff {

/// By the tensor's name in the user's model.
using Pairs = std::map<std::string, Partner>;

/// Further pairs, for the tensors that `known` lacks. `known` maps the model's names to the
/// candidates'. The pairs are in the same order on both sides.
///
/// The reference runs the model, and each tensor is paired with the candidate that is most like it.
/// Below a fault none is alike. There the weights tell where the target is: see bridge.h.
Pairs pair_by_values(const Interpreter& interpreter, const Graph& graph, const TensorMap& inputs,
                     const Candidates& candidates, const NameMap& known);

/// Moves or drops the pairs that are only alike: their layer does not give the partner's values,
/// and the layers that read them do better otherwise. `known` is as above.
Pairs without_lookalikes(const Interpreter& interpreter, const Graph& graph,
                         const TensorMap& inputs, const Candidates& candidates,
                         const NameMap& known, Pairs pairs);

}  // namespace layerdiff
