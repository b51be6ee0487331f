#include <gtest/gtest.h>

#include "graph/cut.h"
#include "graph/json.h"
#include "graph/place.h"
#include "tensor/format.h"

namespace layerdiff {
namespace {

Node node(const std::string& output, const Names& inputs) {
  return {output, "Sum", "", 13, inputs, {output}};
}

TEST(Graph, SortsAndCuts) {
  const Graph graph({{"x"}}, {"c"}, {node("c", {"a", "b"}), node("a", {"x"}), node("b", {"a"})},
                    {});
  EXPECT_EQ(graph.computed(), (Names{"a", "b", "c"}));
  const Layer layer = layer_above(graph, "c", {"a"});
  EXPECT_EQ(layer.nodes, (NodeIds{1, 2}));
  EXPECT_EQ(layer.inputs, (Names{"a"}));
}

TEST(Place, GoesByTheNodeThatItsPartsServe) {
  const auto named = [](const std::string& name, const std::string& op, const std::string& input,
                        const std::string& output) {
    return Node{name, op, "", 13, {input}, {output}};
  };
  const Graph graph(
      {{"x"}}, {"y"},
      {named("pool/#before", "Transpose", "x", "a"), named("pool", "GlobalMaxPool", "a", "b"),
       named("pool/#after", "Transpose", "b", "c"), named("pool/own", "Neg", "c", "y")},
      {});
  const Place whole = place_of(graph, layer_above(graph, "c", {}));
  EXPECT_EQ(whole.name, "pool");
  EXPECT_EQ(whole.op, "GlobalMaxPool");
  EXPECT_EQ(place_of(graph, layer_above(graph, "a", {})).name, "pool");
  EXPECT_EQ(place_of(graph, layer_above(graph, "y", {"c"})).name, "pool/own");
}

TEST(Graph, RefusesCyclesAndUndefinedTensors) {
  EXPECT_THROW(Graph({}, {"a"}, {node("a", {"b"}), node("b", {"a"})}, {}), InputError);
  EXPECT_THROW(Graph({}, {"a"}, {node("a", {"missing"})}, {}), InputError);
}

TEST(Graph, SurvivesItsJsonForm) {
  Node clip = node("y", {"w"});
  clip.attributes = {{"min", -kInfinity}, {"axes", Ints{1, -1}}};
  const GraphPtr again =
      graph_from_json(graph_to_json(Graph({}, {"y"}, {clip}, {{"w", Tensor::list({4})}})));
  EXPECT_EQ(again->node(0).get<double>("min"), -kInfinity);
  EXPECT_EQ(again->node(0).get<Ints>("axes"), (Ints{1, -1}));
  EXPECT_EQ(again->constants().at("w").ints(), Ints{4});
}

}  // namespace
}  // namespace layerdiff
