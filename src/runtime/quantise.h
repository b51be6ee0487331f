// Simulated integer targets: a float graph rewritten with QuantizeLinear and DequantizeLinear.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/interpreter.h"

namespace layerdiff {

/// real = scale * (code - zero_point), with codes from 0 to 2^bits - 1. One entry is per tensor;
/// more are per output channel, or with `block_size` per block along the input channels.
struct TensorEncoding {
  int bits = 8;
  std::vector<double> scales;
  std::vector<double> zero_points;
  int64_t block_size = 0;
};

using Encodings = std::map<std::string, TensorEncoding>;

/// The axis of output channels, if `tensor` is the weights of one of its consumers.
std::optional<int64_t> channel_axis(const Graph& graph, const std::string& tensor);

/// Finds encodings from the least and largest value of each tensor: asymmetric per tensor for
/// activations, symmetric per output channel for the weights of Conv, Gemm and MatMul.
class Calibrator {
 public:
  Calibrator(GraphPtr graph, Interpreter interpreter);
  void observe(const TensorMap& inputs);
  [[nodiscard]] Encodings encodings(int weight_bits, int activation_bits) const;

 private:
  GraphPtr graph_;
  Interpreter interpreter_;
  std::map<std::string, Range> ranges_;
};

/// Quantises just the tensors that have an encoding.
GraphPtr quantised(const Graph& graph, const Encodings& encodings);

}  // namespace layerdiff
