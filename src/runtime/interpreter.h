#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/cut.h"
#include "ops/number_rules.h"

namespace layerdiff {

/// Computes single nodes: with a reference operator, else from the node's function body, else with
/// an outside evaluator.
class Interpreter {
 public:
  /// Throws Unsupported if it cannot compute the node either.
  using Outside = std::function<std::vector<Tensor>(const Node&, const std::vector<Tensor>&)>;

  explicit Interpreter(Outside outside = {}) : outside_(std::move(outside)) {}

  /// One value for each of the node's outputs. Throws Unsupported, or InputError.
  [[nodiscard]] Values run(const Node& node, const Values& inputs,
                           const Arithmetic& arithmetic) const;
  /// The outputs of a function's or a branch's graph.
  [[nodiscard]] Values run(const Graph& body, const Values& inputs,
                           const Arithmetic& arithmetic) const;
  /// Whether this node, or a part of it, has gone to the outside evaluator.
  [[nodiscard]] bool went_outside(const Node& node) const;
  /// `watch` is called before each node. It may throw to stop the work.
  void set_watch(std::function<void()> watch) { watch_ = std::move(watch); }

 private:
  [[nodiscard]] Values dispatch(const Node& node, const Values& inputs,
                                const Arithmetic& arithmetic) const;
  [[nodiscard]] Values run_outside(const Node& node, const Values& inputs,
                                   const Arithmetic& arithmetic) const;

  Outside outside_;
  std::function<void()> watch_;
  mutable NameSet outside_origins_;
};

/// The named values of one run through a graph.
class Frame {
 public:
  Frame(const Graph& graph, const Arithmetic& arithmetic)
      : graph_(graph), arithmetic_(arithmetic) {}

  /// Constants need not be set. Absent if the value could not be computed.
  [[nodiscard]] Value find(const std::string& name) const;
  /// The same, but throws Unsupported.
  [[nodiscard]] Value get(const std::string& name) const;
  [[nodiscard]] Values inputs_of(const Node& node) const;
  void set(const std::string& name, Value value);
  /// Leaves alone the outputs that are set already.
  void set_outputs(const Node& node, const Values& outputs);
  /// Forgets what no node after `id` reads, except the graph's outputs.
  void release(size_t id);

 private:
  const Graph& graph_;
  Arithmetic arithmetic_;
  std::unordered_map<std::string, Value> values_;
};

/// A run of a whole graph that goes only as far as it is asked, and keeps only live tensors.
class Run {
 public:
  Run(const Interpreter& interpreter, const Graph& graph, const TensorMap& inputs,
      const Arithmetic& arithmetic = {});

  /// Ask in execution order; outputs can be asked for at any time. Absent if not computable.
  Value value_of(const std::string& tensor);
  /// Later nodes read this in place of what was just computed.
  void replace(const std::string& tensor, Value value) { frame_.set(tensor, std::move(value)); }

 private:
  const Interpreter& interpreter_;
  const Graph& graph_;
  Arithmetic arithmetic_;
  Frame frame_;
  size_t next_ = 0;
};

}  // namespace layerdiff
