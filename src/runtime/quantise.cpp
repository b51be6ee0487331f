#include "runtime/quantise.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "tensor/blocks.h"
#include "tensor/format.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

/// The first in which QuantizeLinear takes blocks, and codes of 4 and 16 bits.
constexpr int64_t kOpset = 21;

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

/// What holds the codes of an encoding.
struct Codes {
  DType type = DType::uint8;
  Range range;       ///< The part of the type that they use.
  double first = 0;  ///< The stored value of code 0. The widest type is signed.
};

/// Weights are rounded once, here, so they can have a width that no quantiser has.
Codes codes_of(const std::string& name, const TensorEncoding& e, bool constant) {
  if (e.float_type) return {*e.float_type, range_of(*e.float_type)};
  require(constant || e.bits == 4 || e.bits == 8 || e.bits == 16, "the encoding of '", name,
          "' has ", e.bits, " bits, not 4, 8 or 16");
  require(2 <= e.bits && e.bits <= 32, "the encoding of '", name, "' has ", e.bits,
          " bits, not 2 to 32");
  const double count = std::ldexp(1.0, e.bits);
  for (const DType type : {DType::uint4, DType::uint8, DType::uint16}) {
    if (e.bits <= bits_of(type)) return {type, {0, count - 1}};
  }
  return {DType::int32, {-count / 2, count / 2 - 1}, -count / 2};
}

Tensor computed(const Node& node, const std::vector<Tensor>& operands) {
  const Arithmetic exact;
  Values values;
  for (const Tensor& operand : operands) values.push_back(exact.exact(operand));
  return Interpreter().run(node, values, exact).front().data;
}

/// The codes on a grid whose zero lies between two of them, which QuantizeLinear cannot give.
Tensor nearest_codes(const Node& dequantiser, const Tensor& weights, const Tensor& scales,
                     const Tensor& zeros, const Codes& codes) {
  const auto value_of = [&](double code) {
    const Tensor everywhere = expanded(Tensor::scalar(codes.type, code), weights.shape());
    return computed(dequantiser, {everywhere, scales, zeros});
  };
  const auto nearest = [&](double w, double at_zero, double at_one) {
    return std::clamp(std::nearbyint((w - at_zero) / (at_one - at_zero)), codes.range.low,
                      codes.range.high);
  };
  return transform(codes.type, nearest, weights, value_of(0), value_of(1));
}

class Rewriter {
 public:
  Rewriter(const Graph& graph, Encodings encodings)
      : graph_(graph), encodings_(std::move(encodings)), constants_(graph.constants()) {
    std::erase_if(encodings_,
                  [](const auto& entry) { return entry.second.float_type == DType::float32; });
  }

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
    const Tensor weights = weights_named(graph_, name);
    require(!weights || is_float(weights.type()), "'", name,
            "' has an encoding, but does not hold floats");
    if (e.float_type && bits_of(*e.float_type) > 8) {
      round_to_float(name, weights, *e.float_type);
    } else {
      round_to_codes(name, weights, e);
    }
    if (!graph_.is_output(name)) constants_.erase(name);
  }

  /// `weights` are absent for a tensor that is rounded at run time.
  void round_to_float(const std::string& name, const Tensor& weights, DType type) {
    const auto cast = [&](const std::string& label, const std::string& from, const std::string& to,
                          DType result) {
      return Node{
          name + label, "Cast", "", kOpset, {from}, {to}, {{"to", static_cast<int64_t>(result)}}};
    };
    const std::string rounded = name + "/rounded";
    if (weights) {
      // Converters clamp a constant that is too large.
      const double limit = format_of(type).largest;
      const auto clamp = [=](double x) { return std::isinf(x) ? x : std::clamp(x, -limit, limit); };
      constants_[rounded] = transform(type, clamp, aligned(weights));
    } else {
      nodes_.push_back(cast("/Round", as_written(name), rounded, type));
    }
    nodes_.push_back(cast("/Widen", rounded, as_read(name), DType::float32));
  }

  void round_to_codes(const std::string& name, const Tensor& weights, const TensorEncoding& e) {
    const bool constant = static_cast<bool>(weights);
    const Codes codes = codes_of(name, e, constant);
    const QuantiserParameters parameters = quantiser_parameters(graph_, name, e);
    const Tensor scales = parameters.scales.as(DType::float32);
    const Tensor zeros = transform(
        DType::float64, [&](double zero) { return zero + codes.first; }, parameters.zero_points);
    const bool whole =
        std::ranges::all_of(e.zero_points, [](double z) { return z == std::floor(z); });
    require(whole || constant, "the encoding of '", name, "' needs a whole zero point");
    constants_[name + "/scale"] = scales;
    constants_[name + "/zero_point"] = zeros.as(whole ? codes.type : DType::float32);
    const auto node = [&](const std::string& op, const std::string& from, const std::string& to) {
      return Node{
          name + "/" + op,      op, "", kOpset, {from, name + "/scale", name + "/zero_point"}, {to},
          parameters.attributes};
    };
    const std::string held = name + "/quantised";
    const Node quantiser = node("QuantizeLinear", as_written(name), held);
    const Node dequantiser = node("DequantizeLinear", held, as_read(name));
    if (!constant) {
      nodes_.push_back(quantiser);
    } else if (whole) {
      const Tensor all = computed(quantiser, {weights, scales, zeros.as(codes.type)});
      const auto clamp = [&](double code) {
        return std::clamp(code, codes.range.low, codes.range.high);
      };
      constants_[held] =
          e.bits == bits_of(codes.type) ? all.as(codes.type) : transform(codes.type, clamp, all);
    } else {
      constants_[held] = nearest_codes(dequantiser, aligned(weights), scales, zeros, codes);
    }
    nodes_.push_back(dequantiser);
  }

  const Graph& graph_;
  Encodings encodings_;
  TensorMap constants_;
  std::vector<Node> nodes_;
};

}  // namespace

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
