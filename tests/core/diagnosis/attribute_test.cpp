#include "diagnosis/attribute/attribute.h"

#include <gtest/gtest.h>

#include "diagnosis/attribute/location.h"
#include "runtime/simulator.h"
#include "support/targets.h"

namespace layerdiff {
namespace {

struct Case {
  GraphPtr graph = chain();
  Options options;
  TensorMap inputs = some_inputs();
  std::vector<Finding> earlier;
  double worst_searched = 0;

  [[nodiscard]] Findings on(Backend&& target) const {
    const Job job(graph, Interpreter(), options);
    Probe probe(target, job.executed(), inputs);
    const Sample sample{inputs, observe(probe), &probe};
    const AlignedSample aligned = align(job, sample, {});
    return attribute({job, sample, aligned, judge(job, sample, aligned), earlier, worst_searched});
  }
};

/// Negations, whose results are named "n1", "n2" and so on, and then "y".
GraphPtr negations(int count) {
  std::vector<Node> nodes;
  for (int i = 1; i <= count; ++i)
    nodes.push_back(
        node(i == count ? "y" : text("n", i), "Neg", {i == 1 ? "x" : text("n", i - 1)}));
  return graph_of(nodes);
}

TEST(Attribute, AHealthyTargetHasNoFinding) {
  const Findings found = Case().on(Planted());
  EXPECT_TRUE(found.findings.empty() && found.notes.empty() && found.doubts.empty() &&
              !found.spread);
}

TEST(Attribute, EachFaultGetsItsCauseAndItsOwnImpact) {
  const Findings found = Case{negations(3)}.on(Planted::scaling({{"n1", 1.01}, {"y", 1.03}}));
  ASSERT_EQ(found.findings.size(), 2U);
  EXPECT_EQ(found.findings[0].place.name, "n1");
  EXPECT_EQ(found.findings[0].kind, FindingKind::defect);
  EXPECT_EQ(found.findings[0].cause.id, "gain");
  // Negation keeps a relative error. The second fault works on values that are 1% too large.
  EXPECT_NEAR(*found.findings[0].impact, 0.01 * 0.01, 1e-7);
  EXPECT_NEAR(*found.findings[1].impact, 0.0303 * 0.0303, 1e-7);
}

TEST(Attribute, OnlyTheFirstFewNewFindingsAreExplained) {
  std::map<std::string, double> gains;
  for (int i = 1; i <= kMostExplained + 2; ++i) gains[text("n", i)] = 1.01;
  const Findings found =
      Case{.graph = negations(kMostExplained + 3), .earlier = {{.place = {.tensor = "n1"}}}}.on(
          Planted::scaling(gains));
  ASSERT_EQ(found.findings.size(), gains.size());
  EXPECT_EQ(found.findings.front().cause.id, kUnknownCause);
  EXPECT_EQ(found.findings[kMostExplained].cause.id, "gain");
  EXPECT_EQ(found.findings.back().cause.id, kUnknownCause);
}

TEST(Attribute, AnIgnoredFaultIsNoFindingAndNoOtherLayerIsBlamedForIt) {
  const Findings found = Case{.options = {.ignore = {"b"}}}.on(Planted::scaling({{"b", 2}}));
  EXPECT_TRUE(found.findings.empty());
  EXPECT_FALSE(found.spread);
}

TEST(Attribute, AFaultOfTheExportIsAConversion) {
  const Findings found =
      Case{.options = {.target_is_source = true}}.on(Planted::scaling({{"b", 2}}));
  ASSERT_EQ(found.findings.size(), 1U);
  EXPECT_EQ(found.findings[0].kind, FindingKind::conversion);
  EXPECT_EQ(found.blamed_layers.at(1).status, Status::conversion);
}

TEST(Attribute, AFaultThatATapUndoesIsNarrowedToItsRegionAndItsPass) {
  const auto fused_wrongly = [](const std::string& name, const Tensor& right,
                                const Request& request) {
    const bool fused =
        !is_tapped(request, "n20") && std::ranges::count(request.disabled, "Fuse") == 0;
    return name == "n21" && fused ? scaled(right, 1.1) : right;
  };
  const Findings found = Case{negations(40)}.on(Planted(fused_wrongly, {"Fold", "Fuse", "Prune"}));
  ASSERT_EQ(found.findings.size(), 1U);
  EXPECT_TRUE(found.findings[0].fused);
  EXPECT_EQ(found.findings[0].place.nodes, (Names{"n20", "n21"}));
  EXPECT_EQ(found.findings[0].passes, Names{"Fuse"});
  EXPECT_FALSE(found.searched_error);
}

TEST(Attribute, ATargetThatDiffersFromItselfIsADoubt) {
  int runs = 0;
  const auto drifting = [&](const std::string& name, const Tensor& right, const Request& request) {
    return name == "y" && !is_tapped(request, "a") ? scaled(right, 1 + ++runs) : right;
  };
  const Findings found = Case().on(Planted(drifting));
  EXPECT_EQ(found.doubts.size(), 1U);
  EXPECT_TRUE(found.findings.empty());
}

TEST(Attribute, AnOverflowIsALossOfPrecisionAndIsSearchedOnce) {
  Case overflowing{.graph = graph_of({node("a", "Neg", {"x"}), node("square", "Mul", {"a", "a"}),
                                      node("y", "Sqrt", {"square"})}),
                   .inputs = {{"x", scaled(noise({300}, 1), 300)}}};
  const Findings found = overflowing.on(Simulator(Interpreter(), &format_named("fp16")));
  ASSERT_EQ(found.findings.size(), 1U);
  EXPECT_EQ(found.findings[0].place.name, "square");
  EXPECT_EQ(found.findings[0].kind, FindingKind::precision);
  EXPECT_EQ(found.findings[0].cause.id, "overflow");
  overflowing.worst_searched = *found.searched_error;
  EXPECT_TRUE(overflowing.on(Simulator(Interpreter(), &format_named("fp16"))).findings.empty());
}

TEST(Attribute, RoundingInManyLayersAlikeIsSpread) {
  std::vector<Node> nodes{node("m0", "Neg", {"x"})};
  for (int i = 1; i <= 20; ++i)
    nodes.push_back(node(i == 20 ? "y" : text("m", i), "Mul", {text("m", i - 1), "gain"}));
  const Case strict{graph_of(nodes, {{"gain", scalar(1.125)}}), {.budget = "sqnr_db>=90"}};
  const Findings found = strict.on(Simulator(Interpreter(), &format_named("fp16")));
  EXPECT_TRUE(found.spread);
  EXPECT_TRUE(found.findings.empty());
}

TEST(Attribute, AThresholdIsAFindingOnlyWhereItStartsToFail) {
  const Findings found = Case{.options = {.thresholds = {"sqnr_db>=100"}}}.on(
      Simulator(Interpreter(), &format_named("fp16")));
  ASSERT_EQ(found.findings.size(), 1U);
  EXPECT_EQ(found.findings[0].place.name, "a");
  EXPECT_EQ(found.findings[0].kind, FindingKind::threshold);
  EXPECT_EQ(found.blamed_layers.at(2).status, Status::threshold);
}

TEST(Location, NamesTheChannelThatIsWrong) {
  const Tensor expected = noise({1, 4, 5, 5}, 1);
  std::vector<double> values = expected.doubles();
  for (size_t i = 25; i < 50; ++i) values[i] += 1;
  const std::string where = locate_error(Arithmetic().exact(expected),
                                         Tensor::of(DType::float32, expected.shape(), values), {});
  EXPECT_TRUE(where.starts_with("one channel, 1;")) << where;
}

}  // namespace
}  // namespace layerdiff
