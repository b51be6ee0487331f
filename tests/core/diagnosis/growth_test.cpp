// Work is counted here, and never timed.

#include <gtest/gtest.h>

#include "diagnosis/diagnosis.h"
#include "support/targets.h"

namespace layerdiff {
namespace {

/// "d0" to "dN" go down, and are not in the dump. "uN" to "u0" come up, and each reads its mirror.
struct UShape {
  explicit UShape(int half) {
    std::vector<Node> nodes;
    std::string last = "x";
    const auto add = [&](const std::string& name, const char* op, const std::string& other) {
      nodes.push_back(node(name, op, {std::exchange(last, name), other}));
    };
    for (int i = 0; i < half; ++i) add(text("d", i), "Add", "step");
    for (int i = half - 1; i >= 0; --i) add(text("u", i), i % 2 == 0 ? "Add" : "Sub", text("d", i));
    add("y", "Add", "step");
    graph = graph_of(nodes, {{"step", scalar(0.01)}});
  }

  Result diagnosed(const std::map<std::string, double>& gains) {
    const TensorMap inputs{{"x", noise({8}, 0)}};
    TensorMap dump = Planted::scaling(gains).all_tensors(*graph, inputs);
    std::erase_if(dump, [](const auto& entry) { return entry.first.starts_with("d"); });
    Options options;
    options.is_out_of_time = [&] { return ++nodes_run < 0; };  // It is asked before each node.
    Diagnosis diagnosis(graph, Interpreter(), options);
    diagnosis.add(inputs, {.tapped = {{0, recording_of(dump)}}});
    return diagnosis.result();
  }

  GraphPtr graph;
  int nodes_run = 0;
};

TEST(Growth, LayersTogetherGrowLikeTheGraph) {
  const auto size = [](int half) {
    const GraphPtr graph = UShape(half).graph;
    NameSet cuts;
    for (int i = 0; i < half; ++i) cuts.insert(text("u", i));
    size_t nodes = 0;
    for (const Layer& layer : cut_without_repeats(*graph, cuts)) nodes += layer.nodes.size();
    return nodes;
  };
  EXPECT_EQ(size(400) - size(200), 400U);
  EXPECT_EQ(size(20), 20U + 20 * 21 / 2);  // Small layers repeat all that they share.
}

TEST(Growth, AFaultInSharedNodesIsOneFindingAtALinearCost) {
  const auto cost = [](int half) {
    UShape net(half);
    const Result result = net.diagnosed({{"d135", 1.05}});
    EXPECT_EQ(result.findings.size(), 1U);
    EXPECT_EQ(std::ranges::count(result.findings.at(0).place.nodes, "d135"), 1);
    return net.nodes_run;
  };
  EXPECT_LT(cost(280), 2.5 * cost(140));
}

TEST(Growth, AFaultInALayerThatBorrowsIsFound) {
  EXPECT_EQ(UShape(140).diagnosed({}).verdict(), "match");
  const Result result = UShape(140).diagnosed({{"u135", 1.05}});
  ASSERT_EQ(result.findings.size(), 1U);
  EXPECT_EQ(result.findings[0].place.name, "u135");
}

}  // namespace
}  // namespace layerdiff
