#include "diagnosis/align/pairing.h"

#include <gtest/gtest.h>

#include "diagnosis/align/unnamed.h"
#include "diagnosis/diagnosis.h"
#include "support/targets.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

TensorMap weights() {
  return {{"u", noise({16, 16}, 1)}, {"v", noise({16, 16}, 2)}, {"w", noise({16, 16}, 3)}};
}
TensorMap rows() { return {{"x", scaled(noise({12, 16}, 4), 0.2)}}; }

/// Two blocks, the first with a residual. `names` are those of its six inner tensors.
GraphPtr blocks(const Names& names, const std::string& activation = "Tanh") {
  return graph_of(
      {node(names[0], "MatMul", {"x", "u"}), node(names[1], activation, {names[0]}),
       node(names[2], "Add", {names[1], "x"}), node(names[3], "MatMul", {names[2], "v"}),
       node(names[4], "Sin", {names[3]}), node(names[5], "Add", {names[4], names[2]}),
       node("y", "MatMul", {names[5], "w"})},
      weights());
}
Names ours() { return {"a", "b", "c", "d", "e", "f"}; }

/// From our names to theirs.
NameMap paired_with(const Graph& target) {
  const TensorMap tensors = Planted().all_tensors(target, rows());
  const Candidates candidates(target.computed(),
                              [&](const std::string& name) { return tensors.at(name); });
  NameMap names;
  for (const auto& [name, partner] :
       pair_by_values(Interpreter(), *blocks(ours()), rows(), candidates, {{"y", "y"}}))
    names[name] = candidates.names()[partner.position];
  return names;
}

TEST(Pairing, GoesOnBelowAFaultAndUpToIt) {
  const NameMap right{{"a", "0"}, {"b", "1"}, {"c", "2"}, {"d", "3"}, {"e", "4"}, {"f", "5"}};
  const Names theirs{"0", "1", "2", "3", "4", "5"};
  EXPECT_EQ(paired_with(*blocks(theirs)), right);
  EXPECT_EQ(paired_with(*blocks(theirs, "Cos")), right);
}

TEST(Pairing, TheTargetHoldsWhatADynamicQuantiserReads) {
  TensorMap constants = weights();
  constants.insert({{"steps", scalar(127)}, {"z", scalar(0, DType::int8)}});
  const auto with_activation = [&](const std::string& activation) {
    return graph_of(
        {node("a", "MatMul", {"x", "u"}), node("b", activation, {"a"}), node("size", "Abs", {"b"}),
         node("peak", "ReduceMax", {"size"}, {{"keepdims", int64_t{0}}}),
         node("s", "Div", {"peak", "steps"}), node("q", "QuantizeLinear", {"b", "s", "z"}),
         node("real", "DequantizeLinear", {"q", "s", "z"}), node("y", "MatMul", {"real", "v"})},
        constants);
  };
  const TensorMap tensors = Planted().all_tensors(*with_activation("Cos"), rows());
  const Candidates candidates({"a", "b", "y"},
                              [&](const std::string& name) { return tensors.at(name); });
  const Pairs pairs =
      pair_by_values(Interpreter(), *with_activation("Tanh"), rows(), candidates, {{"y", "y"}});
  ASSERT_TRUE(pairs.contains("b"));
  EXPECT_EQ(pairs.at("b").position, 1U);
  EXPECT_EQ(pairs.size(), 2U);
}

TEST(Pairing, FindsATensorInAnotherLayout) {
  const Tensor heads = noise({2, 3, 5, 4}, 1);
  const TensorMap held{{"turned", transposed(heads, {0, 2, 1, 3})},
                       {"flat", heads.reshaped({6, 20})},
                       {"other", noise({2, 3, 5, 4}, 2)}};
  const Candidates candidates({"other", "turned", "flat"},
                              [&](const std::string& name) { return held.at(name); });
  const std::vector<Partner> partners = candidates.within(kAlike, heads);
  ASSERT_EQ(partners.size(), 2U);
  for (const Partner& partner : partners) EXPECT_TRUE(identical(candidates.read(partner), heads));
}

TEST(Pairing, AMaskMakesNoTensorsAlike) {
  const auto masked = [](unsigned seed) {
    return transform(
        DType::float32, [](double x, double keep) { return keep > 0 ? x : -1e30; },
        noise({200}, seed), noise({200}, 9));
  };
  EXPECT_EQ(distance(masked(1), masked(1)), 0);
  EXPECT_GT(distance(masked(1), masked(2)), 1);
}

Names blamed(const Diagnosis& diagnosis) {
  Names nodes;
  for (const Finding& finding : diagnosis.result().findings)
    nodes.insert(nodes.end(), finding.place.nodes.begin(), finding.place.nodes.end());
  return nodes;
}

TEST(Pairing, NamesThatAreCountersYieldToValues) {
  const Names shifted{"b", "c", "a", "e", "f", "d"};
  for (const char* activation : {"Tanh", "Cos"}) {
    Diagnosis diagnosis(blocks(ours()), Interpreter(),
                        {.target_graph = blocks(shifted, activation), .names_are_counters = true});
    Planted target;
    diagnosis.add(rows(), target);
    EXPECT_EQ(blamed(diagnosis), activation == std::string("Cos") ? Names{"b"} : Names{});
    EXPECT_EQ(diagnosis.result().layers.size(), 7U);
  }
}

TEST(Pairing, ADequantiserWithAnotherScaleIsNoFormOfItsCodes) {
  const auto findings_with = [](double scale) {
    const GraphPtr target =
        graph_of({node("real", "Neg", {"x"}), node("codes", "QuantizeLinear", {"real", "s", "z"}),
                  node("a", "DequantizeLinear", {"codes", "other", "z"}), node("b", "Tanh", {"a"}),
                  node("y", "Exp", {"b"})},
                 {{"s", scalar(0.04)}, {"other", scalar(scale)}, {"z", scalar(0, DType::int8)}});
    Diagnosis diagnosis(chain(), Interpreter(), {.target_graph = target});
    Planted backend;
    diagnosis.add(some_inputs(), backend);
    return diagnosis.result().findings;
  };
  EXPECT_TRUE(findings_with(0.04).empty());
  const std::vector<Finding> findings = findings_with(0.044);
  ASSERT_EQ(findings.size(), 1U);
  EXPECT_EQ(findings[0].kind, FindingKind::conversion);
  EXPECT_NE(findings[0].summary.find("another scale"), std::string::npos);
}

TEST(Pairing, UnnamedTapsAreJudgedAndLookalikesAreNot) {
  const GraphPtr graph = blocks(ours());
  TensorMap tensors = Planted::scaling({{"b", -1}}).all_tensors(*graph, rows());
  tensors["e"] = scaled(tensors["e"], 1.01);  // Nothing reads this.
  TensorMap recorded{{"y", tensors["y"]}};
  for (const std::string& name : ours()) recorded[std::string(kUnnamed) + name] = tensors[name];
  Diagnosis diagnosis(graph, Interpreter(), {});
  diagnosis.add(rows(), dump_of(rows(), recorded).observation);
  EXPECT_EQ(blamed(diagnosis), Names{"b"});
}

TEST(Pairing, ANoisyTapGoesToTheTensorThatItsReadersNeed) {
  TensorMap constants = weights();
  constants["bias"] = scaled(noise({16}, 5), 1e-3);
  const GraphPtr graph = graph_of({node("a", "MatMul", {"x", "u"}), node("b", "Add", {"a", "bias"}),
                                   node("y", "MatMul", {"b", "v"})},
                                  constants);
  // The tap holds b, with an error that happens to bring it closer to a.
  const Tensor a = Planted().all_tensors(*graph, rows())["a"];
  const TensorMap tensors =
      Planted([&](const std::string& name, const Tensor& right, const Request&) {
        return name == "b" ? scaled(a, 1.01) : right;
      }).all_tensors(*graph, rows());
  const Candidates candidates({"b", "y"},
                              [&](const std::string& name) { return tensors.at(name); });
  const Pairs pairs =
      without_lookalikes(Interpreter(), *graph, rows(), candidates, {{"y", "y"}}, {{"a", {}}});
  ASSERT_EQ(pairs.size(), 1U);
  EXPECT_TRUE(pairs.contains("b"));
}

TEST(Pairing, ASecondDequantiserDoesNotGetTheTensorBeforeTheQuantiser) {
  const GraphPtr graph = graph_of(
      {node("a", "Tanh", {"x"}), node("q", "QuantizeLinear", {"a", "s", "z"}),
       node("first", "DequantizeLinear", {"q", "s", "z"}),
       node("second", "DequantizeLinear", {"q", "s", "z"}), node("y", "Mul", {"first", "second"})},
      {{"s", scalar(0.01)}, {"z", scalar(0, DType::int8)}});
  // The reader's own error happens to favour the wrong pair.
  const Tensor a = Planted().all_tensors(*graph, rows())["a"];
  const TensorMap tensors =
      Planted([&](const std::string& name, const Tensor& right, const Request&) {
        return name == "second" ? a : right;
      }).all_tensors(*graph, rows());
  const Candidates candidates({"a", "first", "y"},
                              [&](const std::string& name) { return tensors.at(name); });
  const Pairs pairs = without_lookalikes(Interpreter(), *graph, rows(), candidates, {{"y", "y"}},
                                         {{"first", {.position = 1}}, {"second", {}}});
  ASSERT_EQ(pairs.size(), 1U);
  EXPECT_TRUE(pairs.contains("first"));
}

TEST(Pairing, AnActivationThatUndoesAFaultIsNotTakenForItsInput) {
  const GraphPtr graph = graph_of(
      {node("a", "MatMul", {"x", "u"}), node("b", "Tanh", {"a"}), node("y", "MatMul", {"b", "v"})},
      weights());
  // On small values Tanh takes back most of the gain, so the target's b is like the model's a.
  const TensorMap inputs{{"x", scaled(rows().at("x"), 0.3)}};
  const TensorMap tensors =
      Planted([](const std::string& name, const Tensor& right, const Request&) {
        return name == "a" ? scaled(right, 1.15) : right;
      }).all_tensors(*graph, inputs);
  const Candidates candidates({"a", "b", "y"},
                              [&](const std::string& name) { return tensors.at(name); });
  const Pairs pairs = without_lookalikes(Interpreter(), *graph, inputs, candidates, {{"y", "y"}},
                                         {{"a", {.position = 1}}});
  ASSERT_EQ(pairs.size(), 2U);
  EXPECT_EQ(pairs.at("a").position, 0U);
  EXPECT_EQ(pairs.at("b").position, 1U);
}

}  // namespace
}  // namespace layerdiff
