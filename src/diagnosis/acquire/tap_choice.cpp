#include "diagnosis/acquire/tap_choice.h"

#include <algorithm>

#include "graph/quantisers.h"

namespace layerdiff {
namespace {

bool made_by_dequantiser(const Graph& graph, const std::string& tensor) {
  const auto id = graph.producer(tensor);
  return id && is_dequantiser(graph.node(*id));
}

bool makes_sequence(const Node& node) {
  static const NameSet kOps{"SplitToSequence", "SequenceEmpty", "SequenceConstruct",
                            "SequenceInsert",  "SequenceErase", "SequenceMap"};
  return kOps.contains(node.op);
}

/// Optimisers move a quantiser up across these, which changes their results but not its own.
bool commutes_with_quantiser(const Node& node) {
  static const NameSet kOps{"MaxPool", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Slice"};
  return kOps.contains(node.op);
}

/// Whether the node reads a DequantizeLinear, perhaps through the operator that it clamps.
bool starts_unit(const Graph& graph, const Node& node) {
  if (std::ranges::any_of(node.inputs,
                          [&](const auto& name) { return made_by_dequantiser(graph, name); }))
    return true;
  const auto above = is_clamp(node) ? graph.producer(node.inputs.at(0)) : std::nullopt;
  return above && starts_unit(graph, graph.node(*above));
}

/// Whether the tensor goes only into quantisers, perhaps through a clamp or a node that they can be
/// moved across, whose result is available.
bool ends_unit(const Graph& graph, const std::string& tensor, const NameSet& available) {
  const auto closes = [&](size_t id) {
    const Node& node = graph.node(id);
    if (node.outputs.empty()) return false;
    if (is_clamp(node) || commutes_with_quantiser(node))
      return ends_unit(graph, node.outputs[0], available);
    if (!is_quantiser(node)) return false;
    return available.contains(node.outputs[0]) ||
           std::ranges::any_of(graph.consumers(node.outputs[0]), [&](size_t next) {
             return is_dequantiser(graph.node(next)) &&
                    available.contains(graph.node(next).outputs.at(0));
           });
  };
  const NodeIds& readers = graph.consumers(tensor);
  return !readers.empty() && !graph.is_output(tensor) && std::ranges::all_of(readers, closes);
}

}  // namespace

NameSet outside_units(const Graph& graph, const NameSet& available) {
  NameSet kept;
  for (const std::string& name : available) {
    const auto id = graph.producer(name);
    if (!id) continue;
    const Node& node = graph.node(*id);
    bool inside = false;
    if (is_dequantiser(node)) {
      inside = graph.is_static(name) || available.contains(node.inputs.at(0)) ||
               graph.is_input(node.inputs.at(0));
    } else if (!is_quantiser(node)) {
      // A node with several results is in no unit, so a quantiser can be moved right up to it.
      const bool may_join =
          commutes_with_quantiser(node) || starts_unit(graph, node) || node.outputs.size() > 1;
      inside = may_join && ends_unit(graph, name, available);
    }
    if (!inside || graph.is_output(name)) kept.insert(name);
  }
  return kept;
}

NameSet tappable(const Graph& graph) {
  NameSet all;
  for (const Node& node : graph.nodes()) {
    for (const std::string& name : node.outputs) {
      const bool weights = graph.is_static(name) && (is_quantiser(node) || node.op == "Constant");
      const bool unused = graph.consumers(name).empty() && node.outputs.size() > 1;
      // The output stands for these codes. QNN would compute the two apart, or refuse them.
      const bool shipped =
          is_quantiser(node) && std::ranges::all_of(graph.consumers(name), [&](size_t id) {
            return is_dequantiser(graph.node(id)) && graph.is_output(graph.node(id).outputs[0]);
          });
      if (graph.is_output(name) ||
          (!name.empty() && !weights && !unused && !shipped && !makes_sequence(node)))
        all.insert(name);
    }
  }
  return outside_units(graph, all);
}

}  // namespace layerdiff
