#include "runtime/quantise.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "tensor/blocks.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

/// Tensors that depend on the inputs' values, and not only on their shapes.
NameSet activations(const Graph& graph) {
  NameSet found;
  for (const Graph::Input& input : graph.inputs()) found.insert(input.name);
  for (const Node& node : graph.nodes()) {
    const bool fed =
        std::ranges::any_of(node.inputs, [&](const auto& name) { return found.contains(name); });
    if (fed && node.op != "Shape" && node.op != "Size")
      found.insert(node.outputs.begin(), node.outputs.end());
    found.erase("");
  }
  return found;
}

/// Integer hardware applies a Relu or Clip before it quantises.
bool fused_into_next(const Graph& graph, const std::string& tensor) {
  const NodeIds& readers = graph.consumers(tensor);
  if (readers.size() != 1 || graph.is_output(tensor) || graph.is_input(tensor)) return false;
  return graph.node(readers[0]).op == "Relu" || graph.node(readers[0]).op == "Clip";
}

TensorEncoding weight_encoding(const Tensor& weights, int64_t axis, int bits) {
  Ints order = iota(weights.rank());
  std::swap(order.front(), order[resolve_axis(axis, weights.rank())]);
  const Tensor rows = transposed(weights, order);
  const double half = std::ldexp(1.0, bits - 1);
  TensorEncoding e{bits, std::vector<double>(rows.dim(0)), std::vector<double>(rows.dim(0), half)};
  const int64_t length = rows.size() / rows.dim(0);
  int64_t i = 0;
  each(
      [&](double w) {
        double& scale = e.scales[i++ / length];
        scale = std::max(scale, std::abs(w) / (half - 1));
      },
      rows);
  for (double& scale : e.scales) scale = std::max(scale, 1e-30);
  return e;
}

class Rewriter {
 public:
  Rewriter(const Graph& graph, const Encodings& encodings)
      : graph_(graph), encodings_(encodings), constants_(graph.constants()) {}

  GraphPtr rewrite() {
    for (const auto& [name, tensor] : graph_.constants()) quantise(name);
    for (const Graph::Input& input : graph_.inputs()) quantise(input.name);
    for (const Node& original : graph_.nodes()) {
      Node& node = nodes_.emplace_back(original);
      for (std::string& name : node.inputs) name = as_read(name);
      for (std::string& name : node.outputs) name = as_written(name);
      for (const std::string& name : original.outputs) quantise(name);
    }
    return std::make_shared<Graph>(graph_.inputs(), graph_.outputs(), std::move(nodes_),
                                   std::move(constants_));
  }

 private:
  /// A graph output keeps its name after the quantiser, every other tensor before it.
  [[nodiscard]] bool renamed(const std::string& name) const {
    return graph_.is_output(name) && graph_.producer(name);
  }
  [[nodiscard]] std::string as_written(const std::string& name) const {
    return encodings_.contains(name) && renamed(name) ? name + "/float" : name;
  }
  [[nodiscard]] std::string as_read(const std::string& name) const {
    return encodings_.contains(name) && !renamed(name) ? name + "/dequantised" : name;
  }

  void quantise(const std::string& name) {
    const auto found = encodings_.find(name);
    if (found == encodings_.end()) return;
    const TensorEncoding& e = found->second;
    require(e.bits == 4 || e.bits == 8 || e.bits == 16, "the encoding of '", name, "' has ", e.bits,
            " bits, not 4, 8 or 16");
    require(!e.scales.empty() && std::ranges::min(e.scales) > 0, "the encoding of '", name,
            "' needs a positive scale");
    Attributes attributes;
    Tensor scales = Tensor::of(DType::float32, {std::ssize(e.scales)}, e.scales);
    Tensor zeros = Tensor::of(dtype_named(text("uint", e.bits)), scales.shape(), e.zero_points);
    if (scales.size() > 1) {
      const auto axis = channel_axis(graph_, name);
      require(axis && constants_.contains(name), "'", name,
              "' has several scales, but is not a layer's weights");
      attributes["axis"] = axis.value_or(0);
      if (e.block_size > 0) {
        // The scales are listed in the weights' own order, with blocks in place of input channels.
        Shape shape = constants_[name].shape();
        const int64_t rank = std::ssize(shape);
        const int64_t out = resolve_axis(axis.value_or(0), rank);
        require(rank >= 2 && out < 2 && count_of(shape, 2, rank) == 1, "'", name,
                "' has block scales, but is neither a matrix nor a 1x1 kernel");
        shape[1 - out] = (shape[1 - out] + e.block_size - 1) / e.block_size;
        require(count_of(shape) == scales.size(), "the encoding of '", name, "' has ",
                scales.size(), " scales for ", count_of(shape), " blocks");
        scales = scales.reshaped(shape);
        zeros = zeros.reshaped(shape);
        attributes = {{"axis", 1 - out}, {"block_size", e.block_size}};
      }
    }
    constants_[name + "/scale"] = scales;
    constants_[name + "/zero_point"] = zeros;
    const auto node = [&](const std::string& op, const std::string& from, const std::string& to) {
      return Node{name + "/" + op, op, "", 21, {from, name + "/scale", name + "/zero_point"}, {to},
                  attributes};
    };
    const std::string codes = name + "/quantised";
    const Node quantiser = node("QuantizeLinear", as_written(name), codes);
    if (graph_.constants().contains(name)) {
      const Arithmetic exact;
      const Values operands{exact.exact(constants_[name]), exact.exact(scales), exact.exact(zeros)};
      constants_[codes] = Interpreter().run(quantiser, operands, exact).front().data;
      if (!graph_.is_output(name)) constants_.erase(name);
    } else {
      nodes_.push_back(quantiser);
    }
    nodes_.push_back(node("DequantizeLinear", codes, as_read(name)));
  }

  const Graph& graph_;
  const Encodings& encodings_;
  TensorMap constants_;
  std::vector<Node> nodes_;
};

}  // namespace

std::optional<int64_t> channel_axis(const Graph& graph, const std::string& tensor) {
  for (const size_t id : graph.consumers(tensor)) {
    const Node& node = graph.node(id);
    if (node.inputs.size() < 2 || node.inputs[1] != tensor) continue;
    if (node.op == "Conv") return 0;
    if (node.op == "ConvTranspose") return 1;
    if (node.op == "MatMul") return -1;
    if (node.op == "Gemm") return node.get<int64_t>("transB", 0) != 0 ? 0 : 1;
  }
  return std::nullopt;
}

Calibrator::Calibrator(GraphPtr graph, Interpreter interpreter)
    : graph_(std::move(graph)), interpreter_(std::move(interpreter)) {}

void Calibrator::observe(const TensorMap& inputs) {
  const NameSet wanted = activations(*graph_);
  Run run(interpreter_, *graph_, inputs);
  const auto measure = [&](const std::string& name) {
    const Value value = run.value_of(name);
    if (!value || !is_float(value.type) || !wanted.contains(name) || fused_into_next(*graph_, name))
      return;
    Range& range = ranges_[name];
    each(
        [&](double x) {
          if (std::isfinite(x)) range = {std::min(range.low, x), std::max(range.high, x)};
        },
        value.data);
  };
  for (const Graph::Input& input : graph_->inputs()) measure(input.name);
  for (const std::string& name : graph_->computed()) measure(name);
}

Encodings Calibrator::encodings(int weight_bits, int activation_bits) const {
  Encodings encodings;
  for (const auto& [name, range] : ranges_) {
    const double levels = std::ldexp(1.0, activation_bits) - 1;
    const double scale =
        range.high > range.low ? std::max((range.high - range.low) / levels, 1e-30) : 1;
    encodings[name] = {activation_bits, {scale}, {std::round(-range.low / scale)}};
  }
  for (const auto& [name, tensor] : graph_->constants()) {
    const auto axis = channel_axis(*graph_, name);
    if (axis && is_float(tensor.type()) && tensor.rank() > 1 && tensor.size() > 0) {
      encodings[name] = weight_encoding(aligned(tensor), *axis, weight_bits);
    }
  }
  return encodings;
}

GraphPtr quantised(const Graph& graph, const Encodings& encodings) {
  return Rewriter(graph, encodings).rewrite();
}

}  // namespace layerdiff
