#include "diagnosis/align/anchors.h"

#include <algorithm>
#include <utility>

#include "diagnosis/align/coding.h"
#include "graph/quantisers.h"
#include "ops/channel_blocks.h"
#include "ops/movement.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

/// Codes whose scale is found at run time stay inside the layer that reads them.
bool keeps_meaning(const Node& node, const Graph& target) {
  return (is_quantiser(node) || is_dequantiser(node)) && target.is_static(node.inputs.at(1)) &&
         !misreads_codes(target, node);
}

/// Whether the node changes only how its first input is held.
bool changes_form(const Node& node, const Graph& source, const Graph& target) {
  if (node.inputs.empty() || node.outputs.empty()) return false;
  if (keeps_meaning(node, target) || node.op == "Identity") return true;
  if (is_reordering(node)) return node.get<int64_t>("channels_last", 0) == 0;
  if (node.op != "Cast") return false;
  const auto own = source.producer(node.outputs[0]);
  return !(own && source.node(*own).op == "Cast") &&
         is_float(dtype_from_onnx(node.get<int64_t>("to")));
}

}  // namespace

Value Anchor::in_source_order(const Value& x) const {
  if (!layout || x.shape() != held_shape) return x;
  return transposed(reshaped(x, layout->shape), layout->order);
}

Value Anchor::in_target_order(const Value& x) const {
  return layout ? reshaped(transposed(x, inverse(layout->order)), held_shape) : x;
}

Anchors find_anchors(const Graph& source, const Graph& target, const NameSet& tapped,
                     const NameMap& map) {
  NameMap stands_for;
  for (const Graph::Input& input : target.inputs()) stands_for[input.name] = input.name;
  for (const Node& node : target.nodes()) {
    for (const std::string& name : node.outputs) {
      // ONNX Runtime's QOperator models name the codes of x "x_quantized".
      const bool has_stem = name.ends_with("_quantized") && Coding(target, name);
      const std::string stem = has_stem ? name.substr(0, name.rfind('_')) : name;
      const bool is_misread = misreads_codes(target, node) && !target.is_output(name);
      if (is_misread && source.producer(name)) {
        // The name belongs to the codes, which hold what it stands for.
        stands_for.try_emplace(node.inputs[0], name);
      } else if (map.contains(name)) {
        stands_for[name] = map.at(name);
      } else if (source.producer(name) || source.producer(stem)) {
        stands_for[name] = source.producer(name) ? name : stem;
      } else if (changes_form(node, source, target) && stands_for.contains(node.inputs[0])) {
        stands_for[name] = stands_for[node.inputs[0]];
      }
    }
  }
  // Where the name went to the last form, as it does for an output.
  for (auto node = target.nodes().rbegin(); node != target.nodes().rend(); ++node) {
    if (changes_form(*node, source, target) && stands_for.contains(node->outputs[0])) {
      stands_for.try_emplace(node->inputs[0], stands_for[node->outputs[0]]);
    }
  }
  Anchors anchors;
  for (const std::string& name : target.computed()) {
    const auto own = stands_for.find(name);
    if (own == stands_for.end() || !source.producer(own->second) || source.is_static(own->second))
      continue;
    Anchor& anchor = anchors[own->second];
    anchor.forms.push_back(name);
    // Blocks may be filled up with channels that the user's tensor does not have.
    if (tapped.contains(name) && !is_blocked(target, name)) anchor.tap = name;
  }
  std::erase_if(anchors, [](const auto& entry) { return entry.second.tap.empty(); });
  return anchors;
}

Anchors with_quantised_forms(const Graph& target, const NameSet& tapped, const Anchors& named,
                             Anchors found) {
  NameSet claimed;
  for (const Anchors* anchors : {&named, &std::as_const(found)}) {
    for (const auto& [name, anchor] : *anchors)
      claimed.insert(anchor.forms.begin(), anchor.forms.end());
  }
  for (auto& [name, anchor] : found) {
    const auto add = [&](const std::string& form) {
      if (!target.producer(form) || !claimed.insert(form).second) return;
      anchor.forms.push_back(form);
      if (tapped.contains(form) && target.producer(form) > target.producer(anchor.tap))
        anchor.tap = form;
    };
    for (size_t i = 0; i < anchor.forms.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows.
      const std::string form = anchor.forms[i];
      const size_t maker = target.producer(form).value_or(0);
      if (keeps_meaning(target.node(maker), target)) add(target.node(maker).inputs[0]);
      for (const size_t id : target.consumers(form)) {
        if (keeps_meaning(target.node(id), target)) add(target.node(id).outputs[0]);
      }
    }
  }
  return found;
}

bool have_same_skeleton(const Graph& source, const Graph& target, const Anchors& anchors) {
  NameSet ours;
  NameSet theirs;
  NameMap stands_for;
  for (const auto& [name, anchor] : anchors) {
    ours.insert(name);
    theirs.insert(anchor.forms.begin(), anchor.forms.end());
    for (const std::string& form : anchor.forms) stands_for[form] = name;
  }
  return std::ranges::all_of(anchors, [&](const auto& entry) {
    NameSet inputs;
    for (const std::string& name : layer_above(target, entry.second.forms.front(), theirs).inputs)
      inputs.insert(target.is_input(name) ? name : stands_for.at(name));
    return std::ranges::equal(inputs, layer_above(source, entry.first, ours).inputs);
  });
}

Names AnchoredRecording::names() const {
  Names names;
  for (const auto& [name, anchor] : anchors_) names.push_back(name);
  return names;
}

Tensor AnchoredRecording::read(const std::string& name) const {
  const std::string& tap = anchors_.at(name).tap;
  const Tensor tensor = taps_.read(tap, target_.producer(tap).value_or(0));
  return anchors_.at(name).in_source_order({Coding(target_, tap).real_numbers(tensor)}).data;
}

}  // namespace layerdiff
