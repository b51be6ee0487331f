// How one tensor is quantised, and which of its elements each scale belongs to.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace layerdiff {

/// real = scale * (code - zero_point), with codes from 0 to 2^bits - 1. One entry is per tensor;
/// more are per output channel, or with `block_size` per block along the input channels.
struct TensorEncoding {
  int bits = 8;
  std::vector<double> scales;
  std::vector<double> zero_points;
  int64_t block_size = 0;
  /// The axis of the channels, or of the blocks if there are any. By default the layer that reads
  /// the tensor decides.
  std::optional<int64_t> axis;
  /// The extents of the blocks' scales, if `axis` is given. Without it, those of a matrix are
  /// listed by output channel, and those of any other weights in the weights' own order.
  Shape scale_shape;
  /// The blocks of a matrix are listed in the weights' own order too.
  bool in_weights_order = false;
  /// Factors on the blocks' scales: one for each output channel, or one for all.
  std::vector<double> channel_scales;
  /// Floats in place of integer codes. Those wider than 8 bits are rounded without a scale.
  std::optional<DType> float_type;
};

using Encodings = std::map<std::string, TensorEncoding>;

/// The values of a constant, or of a copy that Identity nodes make of one. Otherwise absent.
Tensor weights_named(const Graph& graph, const std::string& tensor);

/// The axis of output channels, if `tensor` is the weights of one of its consumers.
std::optional<int64_t> channel_axis(const Graph& graph, const std::string& tensor);

/// The axis that `count` scales of a constant lie along if their file does not say: that of a
/// layer's output channels, or else the only one of that extent.
std::optional<int64_t> implied_axis(const Graph& graph, const std::string& tensor, int64_t count);

/// Whether the blocks' scales clearly follow the sizes of the weights only `in_weights_order`. One
/// of AIMET's exporters lists them so, in a file that looks like any other.
bool fits_only_weights_order(const Graph& graph, const std::string& tensor,
                             TensorEncoding encoding);

/// An encoding as the operands and attributes of QuantizeLinear. Both tensors are of float64.
struct QuantiserParameters {
  Tensor scales;
  Tensor zero_points;
  Attributes attributes;
};

/// Throws an InputError if the encoding does not fit the tensor.
QuantiserParameters quantiser_parameters(const Graph& graph, const std::string& tensor,
                                         const TensorEncoding& encoding);

}  // namespace layerdiff
