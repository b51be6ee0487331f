#include "graph/graph.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <utility>

namespace layerdiff {

Graph::Graph(std::vector<Input> inputs, Names outputs, std::vector<Node> nodes, TensorMap constants)
    : inputs_(std::move(inputs)),
      outputs_(std::move(outputs)),
      nodes_(std::move(nodes)),
      constants_(std::move(constants)) {
  index();
  sort();
  index();
}

void Graph::index() {
  edges_.clear();
  for (const auto& [name, tensor] : constants_) edges_[name].is_static = true;
  for (const Input& input : inputs_) {
    edges_[input.name].is_input = true;
    edges_[input.name].is_static = false;
  }
  for (size_t id = 0; id < nodes_.size(); ++id) {
    const Node& node = nodes_[id];
    domains_.insert(node.domain);
    const bool fixed = std::ranges::all_of(
        node.inputs, [&](const std::string& name) { return name.empty() || is_static(name); });
    for (const std::string& name : node.outputs) {
      if (name.empty()) continue;
      require(!contains(name), "tensor '", name, "' is defined twice, again by node '", node.name,
              "'");
      edges_[name].producer = id;
      edges_[name].is_static = fixed;
    }
  }
  for (size_t id = 0; id < nodes_.size(); ++id) {
    for (const std::string& name : nodes_[id].inputs) {
      if (name.empty()) continue;
      require(contains(name), "node '", nodes_[id].name, "' reads tensor '", name,
              "', which nothing defines");
      NodeIds& readers = edges_[name].consumers;
      if (readers.empty() || readers.back() != id) readers.push_back(id);
    }
  }
  for (const std::string& name : outputs_) {
    require(contains(name), "nothing defines the output '", name, "'");
    edges_[name].is_output = true;
  }
}

void Graph::sort() {
  std::vector<int> waiting(nodes_.size());
  for (const auto& [name, edge] : edges_) {
    for (const size_t id : edge.consumers) waiting[id] += edge.producer ? 1 : 0;
  }
  std::priority_queue<size_t, NodeIds, std::greater<>> ready;
  for (size_t id = 0; id < nodes_.size(); ++id) {
    if (waiting[id] == 0) ready.push(id);
  }
  std::vector<Node> sorted;
  while (!ready.empty()) {
    sorted.push_back(std::move(nodes_[ready.top()]));
    ready.pop();
    for (const std::string& name : sorted.back().outputs) {
      for (const size_t id : consumers(name)) {
        if (--waiting[id] == 0) ready.push(id);
      }
    }
  }
  for (size_t id = 0; id < nodes_.size(); ++id) {
    require(waiting[id] == 0, "the graph has a cycle, which node '", nodes_[id].name,
            "' waits for");
  }
  nodes_ = std::move(sorted);
}

const Graph::Edge& Graph::edge(const std::string& tensor) const {
  static const Edge none;
  const auto found = edges_.find(tensor);
  return found == edges_.end() ? none : found->second;
}

std::optional<size_t> Graph::producer(const std::string& tensor) const {
  return edge(tensor).producer;
}
const NodeIds& Graph::consumers(const std::string& tensor) const { return edge(tensor).consumers; }
bool Graph::contains(const std::string& tensor) const { return edges_.contains(tensor); }
bool Graph::is_input(const std::string& tensor) const { return edge(tensor).is_input; }
bool Graph::is_output(const std::string& tensor) const { return edge(tensor).is_output; }
bool Graph::is_static(const std::string& tensor) const { return edge(tensor).is_static; }

Names Graph::computed() const {
  Names names;
  for (const Node& node : nodes_) {
    for (const std::string& name : node.outputs) {
      if (!name.empty()) names.push_back(name);
    }
  }
  return names;
}

}  // namespace layerdiff
