#include "diagnosis/causes/causes.h"

#include <gtest/gtest.h>

#include <cmath>

#include "diagnosis/attribute/finding.h"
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

TEST(Remedies, APassThatCuresComesBeforeTheCausesRemedy) {
  Finding finding{.cause = {.id = "gain"}};
  EXPECT_EQ(remedy_for(finding), remedy_for_cause("gain"));
  finding.passes = {"GeluFusion"};
  EXPECT_NE(remedy_for(finding).find("GeluFusion"), std::string::npos);
}

}  // namespace
}  // namespace layerdiff
