#include "diagnosis/correspondence.h"

#include <algorithm>

#include "diagnosis/tapping.h"
#include "tensor/blocks.h"

namespace layerdiff {
namespace {

/// Whether the node changes only how its first input is held.
bool changes_form(const Node& node, const Graph& source) {
  if (node.inputs.empty() || node.outputs.empty()) return false;
  if (is_quantiser(node) || is_dequantiser(node) || node.op == "Identity") return true;
  if (node.op != "Cast") return false;
  const auto own = source.producer(node.outputs[0]);
  return !(own && source.node(*own).op == "Cast") &&
         is_float(dtype_from_onnx(node.get<int64_t>("to")));
}

/// The position of the scale of a node's result among its inputs.
std::optional<size_t> result_scale(const Node& node) {
  if (is_quantiser(node)) return 1;
  if (node.op == "QGemm" || node.op == "QLinearWhere") return 7;
  if (node.op == "QLinearConcat") return 0;
  if (!node.op.starts_with("QLinear")) return std::nullopt;
  return node.inputs.size() >= 7 ? 6 : 3;
}

}  // namespace

Anchors find_anchors(const Graph& source, const Graph& target, const NameSet& tapped,
                     const NameMap& map) {
  NameMap stands_for;
  for (const Graph::Input& input : target.inputs()) stands_for[input.name] = input.name;
  for (const Node& node : target.nodes()) {
    for (const std::string& name : node.outputs) {
      // ONNX Runtime's QOperator models name the codes of x "x_quantized".
      const std::string stem =
          name.ends_with("_quantized") ? name.substr(0, name.rfind('_')) : name;
      if (map.contains(name)) {
        stands_for[name] = map.at(name);
      } else if (source.producer(name) || source.producer(stem)) {
        stands_for[name] = source.producer(name) ? name : stem;
      } else if (changes_form(node, source) && stands_for.contains(node.inputs[0])) {
        stands_for[name] = stands_for[node.inputs[0]];
      }
    }
  }
  // Where the name went to the last form, as it does for an output.
  for (auto node = target.nodes().rbegin(); node != target.nodes().rend(); ++node) {
    if (changes_form(*node, source) && stands_for.contains(node->outputs[0])) {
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
    if (tapped.contains(name)) anchor.tap = name;
  }
  std::erase_if(anchors, [](const auto& entry) { return entry.second.tap.empty(); });
  return anchors;
}

Coding::Coding(const Graph& target, const std::string& tensor) {
  const auto take = [&](const Node& node, size_t scale, bool has_attributes) {
    for (size_t i = scale; i < std::min(scale + 2, node.inputs.size()) && !node.inputs[i].empty();
         ++i) {
      if (!target.constants().contains(node.inputs[i])) return parameters_.clear();
      parameters_.push_back(target.constants().at(node.inputs[i]));
    }
    if (has_attributes) attributes_ = node.attributes;
    if (!is_quantiser(node)) attributes_.erase("output_dtype");
  };
  // Codes keep their encoding through operators that only move or pick them.
  static const NameSet kKeepsCodes{"MaxPool", "Reshape",   "Transpose", "Flatten",
                                   "Squeeze", "Unsqueeze", "Slice",     "Split",
                                   "Gather",  "Resize",    "Pad",       "Identity"};
  std::string name = tensor;
  for (auto id = target.producer(name); id; id = target.producer(name)) {
    const Node& node = target.node(*id);
    if (const auto scale = result_scale(node)) {
      take(node, *scale, is_quantiser(node));
      return;
    }
    if (!kKeepsCodes.contains(node.op)) break;
    name = node.inputs.at(0);
  }
  for (const size_t id : target.consumers(tensor)) {
    const Node& node = target.node(id);
    const bool reads_codes =
        is_dequantiser(node) || (node.op.starts_with("QLinear") && node.op != "QLinearConcat");
    if (reads_codes && node.inputs[0] == tensor && parameters_.empty())
      take(node, 1, is_dequantiser(node));
  }
}

Value Coding::apply(const char* op, const Value& x, const Arithmetic& arithmetic) const {
  if (parameters_.empty()) return x;
  Node node{"", op, "", 21, {}, {"result"}, attributes_};
  if (is_dequantiser(node)) node.attributes.erase("output_dtype");
  Values operands{x};
  for (const Tensor& parameter : parameters_) operands.push_back(arithmetic.exact(parameter));
  return Interpreter().run(node, operands, arithmetic).front();
}

Value Coding::real(const Value& codes, const Arithmetic& arithmetic) const {
  return apply("DequantizeLinear", codes, arithmetic);
}
Value Coding::codes(const Value& real, const Arithmetic& arithmetic) const {
  return apply("QuantizeLinear", real, arithmetic);
}

Detail::Encoding Coding::summary(const Tensor& values) const {
  const Tensor zero = parameters_.size() > 1 ? parameters_[1] : Tensor::scalar(DType::uint8, 0);
  Detail::Encoding found{std::string(name_of(zero.type())), parameters_[0].at(0), zero.at(0),
                         parameters_[0].size()};
  if (found.scales > 1) return found;
  const Range range = range_of(zero.type());
  const bool real = is_float(values.type());
  double clipped = 0;
  each(
      [&](double x) {
        const double code = real ? x / found.scale + found.zero_point : x;
        // Codes at an end may have been clipped. At a zero point there, that is a Relu's doing.
        const double margin = real ? 0.5 : -0.5;
        clipped += code > range.high + margin ||
                           (code < range.low - margin && found.zero_point > range.low)
                       ? 1
                       : 0;
      },
      values);
  found.clipped = clipped / static_cast<double>(values.size());
  return found;
}

Names AnchoredRecording::names() const {
  Names names;
  for (const auto& [name, anchor] : anchors_) names.push_back(name);
  return names;
}

Tensor AnchoredRecording::read(const std::string& name) const {
  const std::string& tap = anchors_.at(name).tap;
  const Tensor tensor = taps_.read(tap, target_.producer(tap).value_or(0));
  const Coding coding(target_, tap);
  return coding ? coding.real(Arithmetic().exact(tensor), {}).data : tensor;
}

}  // namespace layerdiff
