#include "diagnosis/align/coding.h"

#include <algorithm>

#include "graph/quantisers.h"
#include "ops/channel_blocks.h"
#include "runtime/interpreter.h"
#include "tensor/blocks.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

/// The position of the scale of a node's result among its inputs, as its schema has it.
std::optional<size_t> result_scale(const Node& node) {
  // Each quantised operand takes three inputs: its codes, its scale and its zero point.
  constexpr size_t kAfterOneOperand = 3;
  constexpr size_t kAfterTwoOperands = 6;
  if (is_quantiser(node)) return 1;
  // These have one more input before it: a bias, or the condition.
  if (node.op == "QGemm" || node.op == "QLinearWhere") return kAfterTwoOperands + 1;
  if (node.op == "QLinearConcat") return 0;
  if (!node.op.starts_with("QLinear")) return std::nullopt;
  return node.inputs.size() > kAfterTwoOperands ? kAfterTwoOperands : kAfterOneOperand;
}

Value reordered(const char* op, const Value& x, const Arithmetic& arithmetic) {
  if (x.rank() != kImageRank) return x;
  const Node node{"", op, kBlockedDomain, 1, {}, {"result"}};
  return Interpreter().run(node, {x}, arithmetic).front();
}

}  // namespace

Coding::Coding(const Graph& target, const std::string& tensor)
    : blocked_(is_blocked(target, tensor)) {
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
  static const NameSet kKeepsCodes{"MaxPool",   "Reshape",  "Transpose",  "Flatten", "Squeeze",
                                   "Unsqueeze", "Slice",    "Split",      "Gather",  "Resize",
                                   "Pad",       "Identity", "NhwcMaxPool"};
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
  if (blocked_) return reordered("ReorderOutput", codes, arithmetic);
  return apply("DequantizeLinear", codes, arithmetic);
}
Tensor Coding::real_numbers(const Tensor& tap) const {
  return parameters_.empty() && !blocked_ ? tap : real(Arithmetic().exact(tap), {}).data;
}
Value Coding::codes(const Value& real, const Arithmetic& arithmetic) const {
  if (blocked_) return reordered("ReorderInput", real, arithmetic);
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
        const bool above = code > range.high + margin;
        const bool below = code < range.low - margin && found.zero_point > range.low;
        if (above || below) ++clipped;
      },
      values);
  found.clipped = clipped / static_cast<double>(values.size());
  return found;
}

}  // namespace layerdiff
