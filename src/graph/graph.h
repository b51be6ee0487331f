#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "tensor/error.h"
#include "tensor/recording.h"
#include "tensor/tensor.h"

namespace layerdiff {

class Graph;

using Attribute =
    std::variant<int64_t, double, std::string, Ints, std::vector<double>, Tensor, Names>;
using Attributes = std::map<std::string, Attribute>;

struct Node {
  std::string name;
  std::string op;
  std::string domain;  ///< Empty for standard ONNX.
  int64_t opset = 0;
  Names inputs;  ///< An omitted optional input or output has an empty name.
  Names outputs;
  Attributes attributes;
  std::shared_ptr<const Graph> body;  ///< The operator's definition as a function, if needed.
  std::string origin;                 ///< How the importer finds this node in the source model.
  std::map<std::string, std::shared_ptr<const Graph>> graphs;  ///< Of If, Loop and Scan.

  [[nodiscard]] bool has(const std::string& key) const { return attributes.contains(key); }

  template <class T>
  [[nodiscard]] const T& get(const std::string& key) const {
    const auto found = attributes.find(key);
    require(found != attributes.end(), "attribute '", key, "' is missing");
    const T* value = std::get_if<T>(&found->second);
    if (value == nullptr) throw InputError(text("attribute '", key, "' has the wrong type"));
    return *value;
  }
  template <class T>
  [[nodiscard]] T get(const std::string& key, const T& fallback) const {
    return has(key) ? get<T>(key) : fallback;
  }
};

/// Positions in Graph::nodes(), in increasing order.
using NodeIds = std::vector<size_t>;

/// A validated, immutable dataflow graph whose nodes are in execution order.
class Graph {
 public:
  struct Input {
    std::string name;
    std::optional<DType> type;  ///< Unknown in the body of a function.
  };

  /// Keeps the order of `nodes` as far as their dependencies allow.
  Graph(std::vector<Input> inputs, Names outputs, std::vector<Node> nodes, TensorMap constants);

  [[nodiscard]] const std::vector<Input>& inputs() const { return inputs_; }
  [[nodiscard]] const Names& outputs() const { return outputs_; }
  [[nodiscard]] const std::vector<Node>& nodes() const { return nodes_; }
  [[nodiscard]] const Node& node(size_t id) const { return nodes_[id]; }
  [[nodiscard]] const TensorMap& constants() const { return constants_; }

  [[nodiscard]] std::optional<size_t> producer(const std::string& tensor) const;
  [[nodiscard]] const NodeIds& consumers(const std::string& tensor) const;
  [[nodiscard]] bool contains(const std::string& tensor) const;
  [[nodiscard]] bool is_input(const std::string& tensor) const;
  [[nodiscard]] bool is_output(const std::string& tensor) const;
  /// True for constants and for what is computed from constants alone.
  [[nodiscard]] bool is_static(const std::string& tensor) const;
  [[nodiscard]] bool uses_domain(const std::string& domain) const {
    return domains_.contains(domain);
  }
  /// Every tensor that a node produces, in execution order.
  [[nodiscard]] Names computed() const;

 private:
  struct Edge {
    std::optional<size_t> producer;
    NodeIds consumers;
    bool is_input = false;
    bool is_output = false;
    bool is_static = false;
  };

  void index();
  void sort();
  [[nodiscard]] const Edge& edge(const std::string& tensor) const;

  std::vector<Input> inputs_;
  Names outputs_;
  std::vector<Node> nodes_;
  TensorMap constants_;
  std::unordered_map<std::string, Edge> edges_;
  std::set<std::string> domains_;
};

using GraphPtr = std::shared_ptr<const Graph>;

}  // namespace layerdiff
