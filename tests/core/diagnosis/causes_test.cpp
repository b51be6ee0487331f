#include "diagnosis/causes/causes.h"

#include <gtest/gtest.h>

#include <cmath>

#include "diagnosis/attribute/finding.h"
#include "diagnosis/causes/trial.h"
#include "support/targets.h"

namespace layerdiff {
namespace {

Cause cause_of(const GraphPtr& graph, const Tensor& x, const Tensor& actual) {
  const Interpreter interpreter;
  const Replayer replayer(interpreter, *graph,
                          Taps({{"x", x}}, {{0, recording_of({{"y", actual}})}}, {{"y", "y"}}), {});
  const Layer layer = layer_above(*graph, "y", {});
  return explain_fault(
      {replayer, layer, with_expected(replayer, layer, {.status = Status::defect}), actual});
}

TEST(Causes, AFaultIsNamedIfRecomputingItGivesTheTargetsValues) {
  const GraphPtr graph = graph_of({node("y", "Tanh", {"x"})});
  const Tensor x = noise({300}, 1);
  const std::map<std::string, double (*)(double)> faults{
      {"approximation", [](double v) { return std::clamp(v, -1.0, 1.0); }},
      {"gain", [](double v) { return 1.01 * std::tanh(v); }},
      {"missing_activation", [](double v) { return v; }},
      {"zero_point", [](double v) { return std::tanh(v) + 0.25; }},
  };
  for (const auto& [id, fault] : faults) {
    const Cause cause = cause_of(graph, x, mapped(x, fault));
    EXPECT_EQ(cause.id, id);
    EXPECT_TRUE(cause.confirmed) << id;
    EXPECT_TRUE(remedy_for_cause(id)) << id;
  }
}

TEST(Causes, UnrelatedValuesGetNone) {
  const Cause cause =
      cause_of(graph_of({node("y", "Tanh", {"x"})}), noise({300}, 1), noise({300}, 2));
  EXPECT_EQ(cause.id, kUnknownCause);
  EXPECT_FALSE(cause.confirmed);
}

TEST(Causes, NothingIsFittedToABlankTensor) {
  const GraphPtr graph = graph_of({node("y", "Tanh", {"x"})});
  const Tensor x = noise({300}, 1);
  for (const double gain : {0.0, 1e-30}) {
    const Cause cause = cause_of(graph, x, scaled(x, gain));
    EXPECT_EQ(cause.id, kUnknownCause);
    EXPECT_FALSE(cause.confirmed);
  }
}

TEST(Causes, AnIgnoredAttributeIsNamed) {
  const GraphPtr graph = graph_of({node("y", "LeakyRelu", {"x"}, {{"alpha", 0.3}})});
  const Tensor x = noise({300}, 1);
  const Cause cause = cause_of(graph, x, mapped(x, [](double v) { return std::max(v, 0.01 * v); }));
  EXPECT_EQ(cause.id, kIgnoredAttribute);
  EXPECT_NE(cause.text.find("'alpha' of 0.3"), std::string::npos);
}

TEST(Causes, AConvertersClampNamesTheConstant) {
  const GraphPtr graph = graph_of({node("y", "Mul", {"x", "peak"})}, {{"peak", scalar(32767)}});
  const Tensor x = noise({300}, 1);
  const Cause cause = cause_of(graph, x, scaled(x, 1e4));
  EXPECT_EQ(cause.id, kClampedByConverter);
  EXPECT_NE(cause.text.find("'peak' reaches 32767"), std::string::npos);
}

TEST(Remedies, AConversionIsNotToldToWorkAroundAKernel) {
  const Finding finding{.kind = FindingKind::conversion, .cause = {.id = "padding"}};
  EXPECT_EQ(remedy_for(finding).find("Pad"), std::string::npos);
}

TEST(Remedies, OneHelpsOnlyIfItCuresOrRemovesARealPartOfTheError) {
  const Tensor y = noise({300}, 1);
  const Job job(graph_of({node("y", "Neg", {"x"})}), Interpreter(), {});
  const RemedyJudge judge(judge_of(job, "fp32", {}, {{"y", y}}, {}));
  const auto run = [&](double error) { return recording_of({{"y", scaled(y, 1 + error)}}); };
  const RemedyTrial worse = judge.judge(*run(0.1), *run(0.11));
  EXPECT_NEAR(worse.sqnr_db_before, 20, 0.01);
  EXPECT_FALSE(worse.helped);
  const RemedyTrial better = judge.judge(*run(0.1), *run(0.01));
  EXPECT_TRUE(better.helped);
  EXPECT_FALSE(better.cured);
  EXPECT_FALSE(judge.judge(*run(1000), *run(2)).helped);
  EXPECT_TRUE(judge.judge(*run(0.1), *run(0)).cured);
  EXPECT_FALSE(judge.judge(*run(0.1), *recording_of({})).helped);
}

TEST(Remedies, EveryPassThatStopsAModelIsFound) {
  const auto fails_with_b_or_d = [](const std::string&, const Tensor& right,
                                    const Request& request) {
    if (std::ranges::count(request.disabled, "B") + std::ranges::count(request.disabled, "D") < 2)
      throw TargetError("no such node");
    return right;
  };
  Planted target(fails_with_b_or_d, {"A", "B", "C", "D", "E"});
  const GraphPtr graph = chain();
  Probe probe(target, *graph, some_inputs());
  EXPECT_EQ(passes_that_fail(probe), (Names{"D", "B"}));
}

TEST(Remedies, APassThatCuresComesBeforeTheCausesRemedy) {
  Finding finding{.cause = {.id = "gain"}};
  EXPECT_EQ(remedy_for(finding), remedy_for_cause("gain"));
  finding.passes = {"GeluFusion"};
  EXPECT_NE(remedy_for(finding).find("GeluFusion"), std::string::npos);
}

}  // namespace
}  // namespace layerdiff
