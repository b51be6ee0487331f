#include "graph/json.h"

#include <cmath>
#include <nlohmann/json.hpp>

namespace layerdiff {
namespace {

using Json = nlohmann::json;

double read_real(const Json& value) {
  return value.is_string() ? std::strtod(value.get<std::string>().c_str(), nullptr)
                           : value.get<double>();
}

Json write_real(double value) { return std::isfinite(value) ? Json(value) : Json(text(value)); }

Tensor read_tensor(const Json& key, const TensorMap& tensors) {
  const auto found = tensors.find(key.get<std::string>());
  return found == tensors.end() ? Tensor() : found->second;
}

std::string write_tensor(const Tensor& tensor, TensorMap& tensors) {
  std::string key = std::to_string(tensors.size());
  tensors[key] = tensor;
  return key;
}

Attribute read_attribute(const Json& json, const TensorMap& tensors) {
  if (json.contains("int")) return json["int"].get<int64_t>();
  if (json.contains("float")) return read_real(json["float"]);
  if (json.contains("string")) return json["string"].get<std::string>();
  if (json.contains("ints")) return json["ints"].get<Ints>();
  if (json.contains("strings")) return json["strings"].get<Names>();
  if (json.contains("tensor")) return read_tensor(json["tensor"], tensors);
  std::vector<double> values;
  for (const Json& value : json.at("floats")) values.push_back(read_real(value));
  return values;
}

Json write_attribute(const Attribute& attribute, TensorMap& tensors) {
  if (const auto* value = std::get_if<int64_t>(&attribute)) return {{"int", *value}};
  if (const auto* value = std::get_if<double>(&attribute)) return {{"float", write_real(*value)}};
  if (const auto* value = std::get_if<std::string>(&attribute)) return {{"string", *value}};
  if (const auto* value = std::get_if<Ints>(&attribute)) return {{"ints", *value}};
  if (const auto* value = std::get_if<Names>(&attribute)) return {{"strings", *value}};
  if (const auto* value = std::get_if<Tensor>(&attribute)) {
    return {{"tensor", write_tensor(*value, tensors)}};
  }
  Json values = Json::array();
  for (const double value : std::get<std::vector<double>>(attribute)) {
    values.push_back(write_real(value));
  }
  return {{"floats", values}};
}

GraphPtr read_graph(const Json& json, const TensorMap& tensors, int depth = 0) {
  constexpr int kDeepest = 64;
  require(depth <= kDeepest, "graphs are nested more than ", kDeepest, " deep");
  std::vector<Graph::Input> inputs;
  for (const Json& input : json.at("inputs")) {
    inputs.push_back({input.at("name").get<std::string>(), std::nullopt});
    if (input.contains("type")) inputs.back().type = dtype_named(input["type"].get<std::string>());
  }
  TensorMap constants;
  for (const auto& item : json.at("constants").items()) {
    constants[item.key()] = read_tensor(item.value(), tensors);
  }
  std::vector<Node> nodes;
  for (const Json& entry : json.at("nodes")) {
    Node& node = nodes.emplace_back();
    entry.at("name").get_to(node.name);
    entry.at("op").get_to(node.op);
    entry.at("domain").get_to(node.domain);
    entry.at("opset").get_to(node.opset);
    entry.at("inputs").get_to(node.inputs);
    entry.at("outputs").get_to(node.outputs);
    node.origin = entry.value("origin", "");
    for (const auto& item : entry.at("attributes").items()) {
      node.attributes[item.key()] = read_attribute(item.value(), tensors);
    }
    if (entry.contains("body")) node.body = read_graph(entry["body"], tensors, depth + 1);
    const Json graphs = entry.value("graphs", Json::object());
    for (const auto& item : graphs.items())
      node.graphs[item.key()] = read_graph(item.value(), tensors, depth + 1);
  }
  return std::make_shared<Graph>(std::move(inputs), json.at("outputs").get<Names>(),
                                 std::move(nodes), std::move(constants));
}

Json write_graph(const Graph& graph, TensorMap& tensors) {
  Json json{{"inputs", Json::array()},
            {"outputs", graph.outputs()},
            {"constants", Json::object()},
            {"nodes", Json::array()}};
  for (const Graph::Input& input : graph.inputs()) {
    json["inputs"].push_back({{"name", input.name}});
    if (input.type) json["inputs"].back()["type"] = name_of(*input.type);
  }
  for (const auto& [name, tensor] : graph.constants()) {
    json["constants"][name] = write_tensor(tensor, tensors);
  }
  for (const Node& node : graph.nodes()) {
    Json entry{{"name", node.name},     {"op", node.op},
               {"domain", node.domain}, {"opset", node.opset},
               {"inputs", node.inputs}, {"outputs", node.outputs},
               {"origin", node.origin}, {"attributes", Json::object()}};
    for (const auto& [key, value] : node.attributes) {
      entry["attributes"][key] = write_attribute(value, tensors);
    }
    if (node.body) entry["body"] = write_graph(*node.body, tensors);
    for (const auto& [key, inner] : node.graphs)
      entry["graphs"][key] = write_graph(*inner, tensors);
    json["nodes"].push_back(std::move(entry));
  }
  return json;
}

}  // namespace

GraphPtr graph_from_json(const GraphDocument& document) {
  try {
    return read_graph(Json::parse(document.json), document.tensors);
  } catch (const Json::exception& error) {
    throw InputError(text("the graph's JSON is malformed: ", error.what()));
  }
}

GraphDocument graph_to_json(const Graph& graph) {
  GraphDocument document;
  document.json = write_graph(graph, document.tensors).dump();
  return document;
}

}  // namespace layerdiff
