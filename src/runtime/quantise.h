// Simulated integer targets: a float graph rewritten with QuantizeLinear and DequantizeLinear.
#pragma once

#include <map>
#include <string>

#include "runtime/encoding.h"
#include "runtime/interpreter.h"

namespace layerdiff {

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
