// Products of floats with quantised weights. ONNX Runtime and OpenVINO round each block of the
// floats to int8 by default, so that they can use an integer kernel. XNNPACK does so in place of a
// dynamic quantiser. LiteRT's way of rounding is known, so it is emulated and not allowed for.

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

#include "diagnosis/judge/variants/variants.h"
#include "graph/quantisers.h"
#include "ops/integer_products.h"
#include "tensor/blocks.h"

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

bool has_only_quantised_weights(const Graph& graph, const Node& product) {
  return product.inputs.size() >= 2 && graph.is_static(product.inputs[1]) &&
         is_dequantised(graph, product.inputs[1]) && !is_dequantised(graph, product.inputs[0]);
}

/// The layer's matrix products of floats with quantised weights.
NodeIds weight_only_products(const Graph& graph, const Layer& layer) {
  NodeIds found = layer.nodes;
  std::erase_if(found, [&](size_t id) {
    const Node& node = graph.node(id);
    if (node.op == "MatMulNBits") return false;
    return (node.op != "MatMul" && node.op != "Gemm") || !has_only_quantised_weights(graph, node);
  });
  return found;
}

/// The allowance is wide, so the error must also look like noise.
bool may_round_inputs(const Attempt& attempt) {
  return !weight_only_products(attempt.replayer.graph, attempt.layer).empty() &&
         attempt.is_noise_like({.spread = kSpreadOfNoise});
}

std::optional<Fit> with_rounded_inputs(const Attempt& attempt) {
  const Graph& graph = attempt.replayer.graph;
  const NodeIds products = weight_only_products(graph, attempt.layer);
  Alteration rounded;
  Alteration watching;
  watching.observe = [&](size_t id, const Values& inputs, const Values& /*outputs*/) {
    if (!std::ranges::binary_search(products, id)) return;
    const Call call{graph.node(id), inputs, attempt.plain};
    rounded.values[call.node.inputs[0]] = rounded_to_int8_by_row(call, inputs[0]);
  };
  if (!attempt.excess_with(attempt.plain, watching)) return std::nullopt;
  return attempt.fit(attempt.plain, rounded);
}

/// The same with convolutions.
NodeIds hybrid_products(const Graph& graph, const Layer& layer) {
  static const NameSet kProducts{"MatMul", "Gemm", "Conv", "ConvTranspose"};
  NodeIds found = layer.nodes;
  std::erase_if(found, [&](size_t id) {
    const Node& node = graph.node(id);
    return !kProducts.contains(node.op) || !has_only_quantised_weights(graph, node);
  });
  return found;
}

bool has_hybrid_product(const Attempt& attempt) {
  return !hybrid_products(attempt.replayer.graph, attempt.layer).empty();
}

/// How a kernel chooses the range of its codes. Each row of a matrix has one of its own.
struct Ranges {
  bool symmetric = false;  ///< Otherwise it just includes 0.
  bool by_pixel = false;   ///< Otherwise a convolution has one for each image.
};

/// XNNPACK computes a 1x1 convolution as a matrix product, whose rows are pixels.
constexpr std::array kRanges{Ranges{}, Ranges{.symmetric = true}, Ranges{.by_pixel = true}};

/// The kernels for 4-bit and blockwise weights multiply codes that still have their zero point, and
/// take that part off again in fp32. Over K products it reaches 255 K, so its rounding is like an
/// error of 255 u sqrt(K) in each code. This covers K up to 2^16.
constexpr double kErrorOfCode = 0x1p-8;

/// A product's first operand as int8 codes hold it.
Value in_dynamic_codes(const Call& c, const Value& x, const Ranges& ranges) {
  Ints axes{-1};
  if (c.node.op.starts_with("Conv")) {
    axes.resize(ranges.by_pixel ? 1 : x.rank() - 1);
    std::iota(axes.begin(), axes.end(), 1);
  }
  const bool symmetric = ranges.symmetric;
  const auto number = [&](double value) { return c.constant(value, x); };
  Value high = c.op("Max", {c.op("ReduceMax", {x}, {{"axes", axes}}), number(0)});
  const Value low = c.op("Min", {c.op("ReduceMin", {x}, {{"axes", axes}}), number(0)});
  const Value range =
      symmetric ? c.op("Max", {high, c.op("Neg", {low})}) : c.op("Sub", {high, low});
  const Value step = c.op("Max", {c.op("Div", {range, number(symmetric ? INT8_MAX : UINT8_MAX)}),
                                  number(std::numeric_limits<float>::min())});
  Value codes = c.op("Round", {c.op("Div", {x, step})});
  if (!symmetric) {
    high = c.op("Add", {c.op("Round", {c.op("Div", {low, step})}), number(UINT8_MAX)});
    codes = c.op("Min", {codes, high});
  }
  const auto error = [](double /*code*/) { return kErrorOfCode; };
  return c.op("Mul", {with_slack(codes, transform(DType::float64, error, codes.data)), step});
}

/// The products are opened in order, so that each rounds what those above it give.
std::optional<Fit> with_dynamic_codes(const Attempt& attempt) {
  const Graph& graph = attempt.replayer.graph;
  for (const Ranges& ranges : kRanges) {
    Alteration rounded;
    for (const size_t product : hybrid_products(graph, attempt.layer)) {
      Alteration watching = rounded;
      watching.observe = [&](size_t id, const Values& inputs, const Values& /*outputs*/) {
        if (id != product) return;
        const Call call{graph.node(id), inputs, attempt.plain};
        rounded.values[call.node.inputs[0]] = in_dynamic_codes(call, inputs[0], ranges);
      };
      if (!attempt.excess_with(attempt.plain, watching)) return std::nullopt;
    }
    if (auto fit = attempt.fit(attempt.plain, rounded)) return fit;
  }
  return std::nullopt;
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
bool add_rounded_inputs(const Subject& subject, Arithmetic& how) {
  if (weight_only_products(subject.replayer.graph, subject.layer).empty()) return false;
  how.formats.storage = &format_of(DType::bfloat16);
  return true;
}

}  // namespace

Variants weight_only_variants() {
  return {{"int8_inputs", "its input is rounded to int8, to suit its quantised weights",
           may_round_inputs, with_rounded_inputs, Status::ok, add_rounded_inputs},
          {kDynamicCodes, "its input is quantised to int8 at run time, to suit its weights",
           has_hybrid_product, with_dynamic_codes},
          {"scales_by_row", "its input is quantised with a scale for each row",
           may_choose_own_scales, with_own_scales, Status::ok, add_own_scales}};
}

}  // namespace layerdiff
