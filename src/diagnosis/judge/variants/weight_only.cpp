// Products of floats with quantised weights. ONNX Runtime and OpenVINO round each block of the
// floats to int8 by default, so that they can use an integer kernel. XNNPACK does so in place of a
// dynamic quantiser. LiteRT does so for convolutions too, with one scale for each image.

#include <algorithm>

#include "diagnosis/judge/variants/variants.h"
#include "graph/quantisers.h"
#include "ops/integer_products.h"

namespace layerdiff {
namespace {

/// Follows a tensor up through what only rearranges it or changes its float type.
bool is_dequantised(const Graph& graph, const std::string& tensor) {
  static const NameSet kPassesOn{"Transpose", "Reshape", "Cast"};
  const auto id = graph.producer(tensor);
  if (!id) return false;
  const Node& node = graph.node(*id);
  return is_dequantiser(node) ||
         (kPassesOn.contains(node.op) && is_dequantised(graph, node.inputs.at(0)));
}

bool multiplies_matrices(const Node& node) {
  return node.op == "MatMul" || node.op == "Gemm" || node.op == "MatMulNBits";
}

bool convolves(const Node& node) { return node.op == "Conv" || node.op == "ConvTranspose"; }

/// A kind of product.
using Kind = bool (*)(const Node&);

/// The layer's products of floats with quantised weights.
NodeIds weight_only_products(const Graph& graph, const Layer& layer, Kind is_of_kind) {
  NodeIds found = layer.nodes;
  std::erase_if(found, [&](size_t id) {
    const Node& node = graph.node(id);
    if (!is_of_kind(node) || node.inputs.size() < 2) return true;
    if (node.op == "MatMulNBits") return false;
    return !graph.is_static(node.inputs[1]) || !is_dequantised(graph, node.inputs[1]) ||
           is_dequantised(graph, node.inputs[0]);
  });
  return found;
}

/// The allowance is wide, so the error must also look like noise.
template <Kind kKind>
bool may_round_inputs(const Attempt& attempt) {
  return !weight_only_products(attempt.replayer.graph, attempt.layer, kKind).empty() &&
         attempt.is_noise_like({.spread = kSpreadOfNoise});
}

/// With one scale for each entry of the batch.
Value rounded_to_int8_by_image(const Call& c, const Value& x) {
  Ints axes;
  for (int64_t axis = 1; axis < x.rank(); ++axis) axes.push_back(axis);
  const Value peak = c.op("ReduceMax", {c.op("Abs", {x})}, {{"axes", axes}});
  return with_rounding_noise(c, x, c.op("Div", {peak, c.constant(INT8_MAX, peak)}));
}

template <Kind kKind, auto kRounded>
std::optional<Fit> with_rounded_inputs(const Attempt& attempt) {
  const Graph& graph = attempt.replayer.graph;
  const NodeIds products = weight_only_products(graph, attempt.layer, kKind);
  Alteration rounded;
  Alteration watching;
  watching.observe = [&](size_t id, const Values& inputs, const Values& /*outputs*/) {
    if (!std::ranges::binary_search(products, id)) return;
    const Call call{graph.node(id), inputs, attempt.plain};
    rounded.values[call.node.inputs[0]] = kRounded(call, inputs[0]);
  };
  if (!attempt.excess_with(attempt.plain, watching)) return std::nullopt;
  return attempt.fit(attempt.plain, rounded);
}

/// The layer's dequantisers of codes whose scale is chosen at run time.
NodeIds dynamic_dequantisers(const Graph& graph, const Layer& layer) {
  NodeIds found = layer.nodes;
  std::erase_if(found, [&](size_t id) {
    const auto quantiser = dynamic_quantiser_of(graph, graph.node(id));
    return !quantiser || !std::ranges::binary_search(layer.nodes, *quantiser);
  });
  return found;
}

bool may_choose_own_scales(const Attempt& attempt) {
  return !dynamic_dequantisers(attempt.replayer.graph, attempt.layer).empty() &&
         attempt.is_noise_like({.spread = kSpreadOfNoise});
}

/// XNNPACK gives each row its own scale, where the program asks for one over the whole tensor.
std::optional<Fit> with_own_scales(const Attempt& attempt) {
  const Graph& graph = attempt.replayer.graph;
  NameMap stands_for;
  for (const size_t id : dynamic_dequantisers(graph, attempt.layer))
    stands_for[graph.node(id).inputs[0]] = graph.node(id).outputs[0];
  Alteration rounded;
  Alteration watching;
  watching.observe = [&](size_t id, const Values& inputs, const Values& /*outputs*/) {
    const Call call{graph.node(id), inputs, attempt.plain};
    if (const auto real = stands_for.find(call.node.outputs[0]); real != stands_for.end())
      rounded.values[real->second] = rounded_to_int8_by_row(call, inputs[0]);
  };
  if (!attempt.excess_with(attempt.plain, watching)) return std::nullopt;
  return attempt.fit(attempt.plain, rounded);
}

/// bf16 has as many bits as int8.
bool add_own_scales(const Subject& subject, Arithmetic& how) {
  if (dynamic_dequantisers(subject.replayer.graph, subject.layer).empty()) return false;
  how.formats.storage = &format_of(DType::bfloat16);
  return true;
}

/// bf16 has as many bits as int8.
template <Kind kKind>
bool add_rounded_inputs(const Subject& subject, Arithmetic& how) {
  if (weight_only_products(subject.replayer.graph, subject.layer, kKind).empty()) return false;
  how.formats.storage = &format_of(DType::bfloat16);
  return true;
}

}  // namespace

Variants weight_only_variants() {
  constexpr const char* kRounded = "its input is rounded to int8, to suit its quantised weights";
  return {{"int8_inputs", kRounded, may_round_inputs<multiplies_matrices>,
           with_rounded_inputs<multiplies_matrices, rounded_to_int8_by_row>, Status::ok,
           add_rounded_inputs<multiplies_matrices>},
          {"int8_images", kRounded, may_round_inputs<convolves>,
           with_rounded_inputs<convolves, rounded_to_int8_by_image>, Status::ok,
           add_rounded_inputs<convolves>},
          {"scales_by_row", "its input is quantised with a scale for each row",
           may_choose_own_scales, with_own_scales, Status::ok, add_own_scales}};
}

}  // namespace layerdiff
