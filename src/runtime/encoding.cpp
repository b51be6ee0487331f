#include "runtime/encoding.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "tensor/blocks.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

/// How much likelier the other order of blocks must be than the specified one. The scales of four
/// blocks must then fit a hundred times more closely, and those of 64 blocks a quarter more.
constexpr double kOddsForOtherOrder = 1e6;
/// The variance of logarithms that rounding the scales to fp32 explains.
constexpr double kLeastMisfit = 1e-12;

struct WeightAxes {
  int64_t output = 0;  ///< Of the layer's output channels.
  int64_t input = 0;   ///< Of the channels that it sums over.
};

std::optional<WeightAxes> axes_in(const Node& node, const std::string& tensor) {
  if (node.inputs.size() < 2 || node.inputs[1] != tensor) return std::nullopt;
  if (node.op == "Conv") return WeightAxes{0, 1};
  if (node.op == "ConvTranspose") return WeightAxes{1, 0};
  if (node.op == "MatMul") return WeightAxes{-1, -2};
  if (node.op == "Gemm")
    return node.get<int64_t>("transB", 0) != 0 ? WeightAxes{0, 1} : WeightAxes{1, 0};
  return std::nullopt;
}

/// Counted from the front. The weights may reach their layer through Identity and Transpose.
std::optional<WeightAxes> weight_axes(const Graph& graph, const std::string& tensor, int64_t rank) {
  if (rank < 2) return std::nullopt;
  for (const size_t id : graph.consumers(tensor)) {
    if (const auto axes = axes_in(graph.node(id), tensor))
      return WeightAxes{resolve_axis(axes->output, rank), resolve_axis(axes->input, rank)};
  }
  for (const size_t id : graph.consumers(tensor)) {
    const Node& node = graph.node(id);
    if (node.op != "Identity" && node.op != "Transpose") continue;
    const auto axes = weight_axes(graph, node.outputs.at(0), rank);
    if (!axes) continue;
    if (node.op == "Identity") return axes;
    Ints reversed = iota(rank);
    std::ranges::reverse(reversed);
    const Ints order = node.get<Ints>("perm", reversed);
    if (std::ssize(order) == rank)
      return WeightAxes{resolve_axis(order[axes->output], rank),
                        resolve_axis(order[axes->input], rank)};
  }
  return std::nullopt;
}

std::optional<int64_t> only_axis_of_extent(const Shape& shape, int64_t extent) {
  if (std::ranges::count(shape, extent) != 1) return std::nullopt;
  return std::ranges::find(shape, extent) - shape.begin();
}

int64_t stated_axis(const std::string& tensor, int64_t axis, int64_t rank) {
  require(-rank <= axis && axis < rank, "the encoding of '", tensor, "' is along axis ", axis,
          ", but the tensor has ", rank, " axes");
  return resolve_axis(axis, rank);
}

int64_t axis_of_channels(const Graph& graph, const std::string& tensor, const TensorEncoding& e) {
  const int64_t count = std::ssize(e.scales);
  const auto axis = e.axis ? e.axis : implied_axis(graph, tensor, count);
  if (!axis) {
    throw InputError(text("the encoding of '", tensor, "' has ", count,
                          " scales, but nothing says along which axis; export version 2.0"));
  }
  const Tensor weights = weights_named(graph, tensor);
  if (!weights) return *axis;
  const int64_t channels = weights.dim(stated_axis(tensor, *axis, weights.rank()));
  require(
      count == channels, "the encoding of '", tensor, "' has ", count, " scales for ", channels,
      " channels",
      !e.axis && count > channels ? "; blocks need version 1.0 or later, with a block_size" : "");
  return *axis;
}

/// Where the listed scales of the blocks of one tensor belong.
struct Blocks {
  int64_t axis = 0;
  Shape all;     ///< The weights' shape, with blocks in place of the elements along `axis`.
  Shape listed;  ///< The same, but 1 along the axes that share their scales.
  bool listed_transposed = false;

  [[nodiscard]] Tensor arranged(const std::vector<double>& values) const {
    if (!listed_transposed) return Tensor::of(DType::float64, listed, values);
    return transposed(Tensor::of(DType::float64, {listed[1], listed[0]}, values), {1, 0});
  }
};

Blocks blocks_of(const Graph& graph, const std::string& tensor, const TensorEncoding& e) {
  const Tensor weights = weights_named(graph, tensor);
  require(static_cast<bool>(weights), "'", tensor, "' has block scales, but is no constant");
  Blocks blocks{.all = weights.shape(), .listed = e.scale_shape};
  const int64_t rank = std::ssize(blocks.all);
  const auto axes = weight_axes(graph, tensor, rank);
  if (e.axis) {
    blocks.axis = stated_axis(tensor, *e.axis, rank);
  } else {
    require(axes.has_value(), "'", tensor,
            "' has block scales, but nothing says along which axis; export version 2.0");
    blocks.axis = axes.value_or(WeightAxes()).input;
  }
  int64_t& count = blocks.all[blocks.axis];
  count = count / e.block_size + (count % e.block_size != 0 ? 1 : 0);
  if (axes && !e.axis) {
    blocks.listed = Shape(rank, 1);
    blocks.listed[axes->output] = blocks.all[axes->output];
    blocks.listed[axes->input] = count;
    blocks.listed_transposed = rank == 2 && axes->output == 1 && !e.in_weights_order;
  }
  // A kernel's axes, which share their scales, may be left out.
  if (std::ssize(blocks.listed) < rank) blocks.listed.resize(rank, 1);
  const auto shared_or_equal = [](int64_t listed, int64_t all) {
    return listed == 1 || listed == all;
  };
  require(std::ranges::equal(blocks.listed, blocks.all, shared_or_equal) &&
              blocks.listed[blocks.axis] == count,
          "the encoding of '", tensor, "' has scales of shape ", show(e.scale_shape),
          " for blocks of shape ", show(blocks.all));
  require(count_of(blocks.listed) == std::ssize(e.scales), "the encoding of '", tensor, "' has ",
          e.scales.size(), " scales for ", count_of(blocks.listed), " blocks");
  return blocks;
}

/// Each block's factor.
Tensor channel_factors(const std::string& tensor, const TensorEncoding& e, const Blocks& blocks) {
  const int64_t count = std::ssize(e.channel_scales);
  Shape shape = blocks.listed;
  shape[blocks.axis] = 1;
  if (count == 1) shape = {};
  require(count_of(shape) == count, "the encoding of '", tensor, "' has ", count,
          " channel scales for ", count_of(shape), " channels");
  return expanded(Tensor::of(DType::float64, shape, e.channel_scales), blocks.all);
}

/// How much the scales of a matrix's blocks vary from those that would just span them: the variance
/// of the logarithm of their ratio. The blocks run down the columns.
double misfit(const Tensor& matrix, const TensorEncoding& e,
              const QuantiserParameters& parameters) {
  const std::vector<double> zeros = parameters.zero_points.doubles();
  const double top = std::ldexp(1.0, e.bits) - 1;
  const int64_t columns = matrix.dim(1);
  std::vector<double> needed(zeros.size());
  int64_t i = 0;
  each(
      [&](double w) {
        const int64_t block = i / columns / e.block_size * columns + i % columns;
        const double codes = std::max(w > 0 ? top - zeros[block] : zeros[block], 1.0);
        needed[block] = std::max(needed[block], std::abs(w) / codes);
        ++i;
      },
      matrix);
  const std::vector<double> scales = parameters.scales.doubles();
  double count = 0;
  double sum = 0;
  double squares = 0;
  for (size_t block = 0; block < scales.size(); ++block) {
    if (needed[block] == 0) continue;
    const double ratio = std::log(scales[block] / needed[block]);
    count += 1;
    sum += ratio;
    squares += ratio * ratio;
  }
  return count > 0 ? std::max((squares - sum * sum / count) / count, kLeastMisfit) : kLeastMisfit;
}

}  // namespace

Tensor weights_named(const Graph& graph, const std::string& tensor) {
  if (const auto found = graph.constants().find(tensor); found != graph.constants().end())
    return found->second;
  const auto producer = graph.producer(tensor);
  if (!producer || graph.node(*producer).op != "Identity") return {};
  return weights_named(graph, graph.node(*producer).inputs.at(0));
}

bool fits_only_weights_order(const Graph& graph, const std::string& tensor,
                             TensorEncoding encoding) {
  encoding.in_weights_order = false;
  if (encoding.block_size <= 0 || !blocks_of(graph, tensor, encoding).listed_transposed)
    return false;
  const Tensor matrix = aligned(weights_named(graph, tensor));
  const double specified = misfit(matrix, encoding, quantiser_parameters(graph, tensor, encoding));
  encoding.in_weights_order = true;
  const double other = misfit(matrix, encoding, quantiser_parameters(graph, tensor, encoding));
  // The ratio of the two likelihoods, if the logarithms are normally distributed.
  const auto freedom = static_cast<double>(encoding.scales.size() - 1);
  return freedom / 2 * std::log(specified / other) > std::log(kOddsForOtherOrder);
}

std::optional<int64_t> channel_axis(const Graph& graph, const std::string& tensor) {
  for (const size_t id : graph.consumers(tensor)) {
    if (const auto axes = axes_in(graph.node(id), tensor)) return axes->output;
  }
  return std::nullopt;
}

std::optional<int64_t> implied_axis(const Graph& graph, const std::string& tensor, int64_t count) {
  const Tensor weights = weights_named(graph, tensor);
  if (!weights) return std::nullopt;
  if (const auto axes = weight_axes(graph, tensor, weights.rank())) return axes->output;
  if (weights.rank() == 1) return 0;
  return only_axis_of_extent(weights.shape(), count);
}

QuantiserParameters quantiser_parameters(const Graph& graph, const std::string& tensor,
                                         const TensorEncoding& encoding) {
  const TensorEncoding& e = encoding;
  require(!e.scales.empty() && std::ranges::min(e.scales) > 0, "the encoding of '", tensor,
          "' needs a positive scale");
  require(e.zero_points.size() == e.scales.size(), "the encoding of '", tensor, "' has ",
          e.scales.size(), " scales, but ", e.zero_points.size(), " zero points");
  if (e.block_size <= 0) {
    const Shape shape{std::ssize(e.scales)};
    Attributes attributes;
    if (e.scales.size() > 1) attributes["axis"] = axis_of_channels(graph, tensor, e);
    return {Tensor::of(DType::float64, shape, e.scales),
            Tensor::of(DType::float64, shape, e.zero_points), attributes};
  }
  const Blocks blocks = blocks_of(graph, tensor, e);
  Tensor scales = expanded(blocks.arranged(e.scales), blocks.all);
  if (!e.channel_scales.empty())
    scales =
        transform(DType::float64, std::multiplies<>(), scales, channel_factors(tensor, e, blocks));
  return {scales,
          expanded(blocks.arranged(e.zero_points), blocks.all),
          {{"axis", blocks.axis}, {"block_size", e.block_size}}};
}

}  // namespace layerdiff
