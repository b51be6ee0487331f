#include <gtest/gtest.h>

#include "diagnosis/acquire/probe.h"
#include "diagnosis/acquire/tap_choice.h"
#include "diagnosis/acquire/taps.h"
#include "support/targets.h"

namespace layerdiff {
namespace {

TEST(TapChoice, AQuantisedUnitIsNotTappedInside) {
  const GraphPtr graph = graph_of(
      {node("q1", "QuantizeLinear", {"x", "s"}), node("d1", "DequantizeLinear", {"q1", "s"}),
       node("t", "Tanh", {"d1"}), node("q2", "QuantizeLinear", {"t", "s"}),
       node("d2", "DequantizeLinear", {"q2", "s"}), node("y", "Exp", {"d2"})},
      {{"s", scalar(0.1)}});
  EXPECT_EQ(tappable(*graph), (NameSet{"q1", "q2", "y"}));
  // Without the unit's codes, its float result is the best that a dump has.
  EXPECT_EQ(outside_units(*graph, {"q1", "t", "y"}), (NameSet{"q1", "t", "y"}));
}

TEST(Probe, AHealthyTargetRunsUntappedAndThenTapped) {
  const GraphPtr graph = chain();
  Planted target;
  Probe probe(target, *graph, some_inputs());
  const Observation observation = observe(probe);
  EXPECT_EQ(probe.runs, 2);
  EXPECT_EQ(observation.untapped->names(), Names{"y"});
  ASSERT_EQ(observation.tapped.size(), 1U);
  EXPECT_EQ(observation.tapped[0].recording->names(), (Names{"a", "b", "y"}));
}

Planted refusing(const std::function<bool(const Request&)>& refuses) {
  return Planted([refuses](const std::string&, const Tensor& right, const Request& request) {
    if (refuses(request)) throw TargetError("no");
    return right;
  });
}

TEST(Probe, EachBatchHoldsItsLayersAndTheirInputs) {
  const GraphPtr graph = graph_of({node("a", "Neg", {"x"}), node("b", "Neg", {"a"}),
                                   node("c", "Neg", {"b"}), node("y", "Neg", {"c"})});
  Planted target = refusing([](const Request& request) { return request.taps.size() > 3; });
  const std::vector<Batch> batches = Probe(target, *graph, some_inputs()).run_tapped();
  ASSERT_EQ(batches.size(), 2U);
  EXPECT_EQ(batches[0].recording->names(), (Names{"a", "b", "y"}));
  EXPECT_EQ(batches[1].first_node, 2U);
  EXPECT_EQ(batches[1].recording->names(), (Names{"b", "c", "y"}));
}

TEST(Probe, ATensorThatCannotBeTappedIsLeftOut) {
  const GraphPtr graph = chain();
  Planted target = refusing([](const Request& request) { return is_tapped(request, "a"); });
  const std::vector<Batch> batches = Probe(target, *graph, some_inputs()).run_tapped();
  ASSERT_EQ(batches.size(), 1U);
  EXPECT_EQ(batches[0].recording->names(), (Names{"b", "y"}));
}

TEST(Probe, ATargetThatNeverRunsIsAnError) {
  const GraphPtr graph = chain();
  Planted target = refusing([](const Request&) { return true; });
  EXPECT_THROW(Probe(target, *graph, some_inputs()).run_tapped(), TargetError);
}

TEST(Taps, ATensorIsReadFromItsReadersBatchAndInTheGraphsLayout) {
  const Tensor early = Tensor::of(DType::float32, {2, 2}, {1, 2, 3, 4});
  Taps taps(
      {},
      {{0, recording_of({{"theirs", early}})}, {5, recording_of({{"theirs", scaled(early, 10)}})}},
      {{"ours", "theirs"}});
  EXPECT_EQ(taps.read("ours", 4).at(1), 2);
  EXPECT_EQ(taps.read("ours", 5).at(1), 20);
  taps["ours"].layout = Layout{{2, 2}, {1, 0}};
  EXPECT_EQ(taps.read("ours", 4).doubles(), (std::vector<double>{1, 3, 2, 4}));
}

}  // namespace
}  // namespace layerdiff
