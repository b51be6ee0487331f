// Small graphs, and targets with planted faults.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "diagnosis/acquire/sample.h"
#include "runtime/interpreter.h"
#include "support/noise.h"
#include "tensor/blocks.h"

namespace layerdiff {

/// A node that is named like its result.
inline Node node(const std::string& result, const std::string& op, Names inputs,
                 Attributes attributes = {}) {
  return {result, op, "", 17, std::move(inputs), {result}, std::move(attributes)};
}

/// From the input "x" to the output "y".
inline GraphPtr graph_of(std::vector<Node> nodes, TensorMap constants = {},
                         DType type = DType::float32) {
  return std::make_shared<Graph>(std::vector<Graph::Input>{{"x", type}}, Names{"y"},
                                 std::move(nodes), std::move(constants));
}

inline GraphPtr chain() {
  return graph_of({node("a", "Neg", {"x"}), node("b", "Tanh", {"a"}), node("y", "Exp", {"b"})});
}

inline Tensor scalar(double value, DType type = DType::float32) {
  return Tensor::scalar(type, value);
}
inline TensorMap some_inputs(unsigned seed = 0) { return {{"x", noise({300}, seed)}}; }

template <class Function>
Tensor mapped(const Tensor& x, Function function) {
  return transform(x.type(), function, x);
}
inline Tensor scaled(const Tensor& x, double gain) {
  return mapped(x, [=](double v) { return gain * v; });
}

inline bool is_tapped(const Request& request, const std::string& name) {
  return std::ranges::count(request.taps, name) > 0;
}

inline std::shared_ptr<Recording> recording_of(const TensorMap& tensors) {
  auto recording = std::make_shared<MemoryRecording>();
  for (const auto& [name, tensor] : tensors) recording->add(name, tensor);
  return recording;
}

inline Sample dump_of(const TensorMap& inputs, const TensorMap& tensors) {
  return {inputs, {.tapped = {{0, recording_of(tensors)}}}};
}

/// Computes as the reference does, except that `fault` may replace any node's result.
class Planted : public Backend {
 public:
  using Fault = std::function<Tensor(const std::string& name, const Tensor& right, const Request&)>;

  explicit Planted(Fault fault = {}, Names passes = {})
      : fault_(std::move(fault)), passes_(std::move(passes)) {}

  /// Multiplies some results by a gain each.
  static Planted scaling(const std::map<std::string, double>& gains) {
    return Planted([gains](const std::string& name, const Tensor& right, const Request&) {
      return gains.contains(name) ? scaled(right, gains.at(name)) : right;
    });
  }

  void run(const Graph& graph, const Request& request, const Sink& sink) override {
    const Interpreter interpreter;
    Run run(interpreter, graph, request.inputs);
    for (const std::string& name : graph.computed()) {
      Tensor value = run.value_of(name).data;
      if (fault_) value = fault_(name, value, request);
      run.replace(name, Arithmetic().exact(value));
      if (is_tapped(request, name)) sink(name, value);
    }
  }
  Names passes() override { return passes_; }

  TensorMap all_tensors(const Graph& graph, const TensorMap& inputs) {
    TensorMap tensors;
    run(graph, {inputs, graph.computed()},
        [&](const std::string& name, const Tensor& t) { tensors[name] = t; });
    return tensors;
  }

 private:
  Fault fault_;
  Names passes_;
};

}  // namespace layerdiff
