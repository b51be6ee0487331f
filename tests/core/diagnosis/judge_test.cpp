#include <gtest/gtest.h>

#include "diagnosis/judge/layers.h"
#include "support/targets.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

LayerChecks judge_dump(const Job& job, const Sample& sample) {
  return judge(job, sample, align(job, sample, {}));
}

Names statuses(const LayerChecks& checks) {
  Names names;
  for (const LayerResult& layer : checks.layers) names.emplace_back(name_of(layer.status));
  return names;
}

Sample dump_from(Planted target, const Graph& graph, const TensorMap& inputs = some_inputs()) {
  return dump_of(inputs, target.all_tensors(graph, inputs));
}

TEST(Judge, OnlyTheFaultyLayerFailsThoughAllBelowItDiffer) {
  const Job job(chain(), Interpreter(), {});
  EXPECT_TRUE(judge_dump(job, dump_from(Planted(), *job.graph)).outputs.within_budget());
  const LayerChecks checks =
      judge_dump(job, dump_from(Planted::scaling({{"b", 1.01}}), *job.graph));
  EXPECT_EQ(statuses(checks), (Names{"ok", "defect", "ok"}));
  EXPECT_GT(checks.layers[2].total->statistics.different, 0);
  EXPECT_FALSE(checks.outputs.within_budget());
}

TEST(Judge, KeepsNoTensorOfALayerButCanComputeItAgain) {
  const Job job(chain(), Interpreter(), {});
  const LayerChecks checks = judge_dump(job, dump_from(Planted::scaling({{"a", 2}}), *job.graph));
  const KernelCheck& kernel = checks.kernels[0];
  EXPECT_FALSE(kernel.judgement.expected);
  const Value expected =
      with_expected(*checks.target.kernels, kernel.layer, kernel.judgement).expected;
  EXPECT_EQ(expected.data.type(), DType::float64);
  EXPECT_EQ(expected.data.doubles(), scaled(some_inputs().at("x"), -1).doubles());
}

TEST(Judge, AnUntappedFaultIsHeldAgainstItsFirstReaderAlone) {
  const Job job(graph_of({node("a", "Neg", {"x"}), node("b", "Tanh", {"a"}),
                          node("c", "Exp", {"a"}), node("y", "Add", {"b", "c"})}),
                Interpreter(), {});
  TensorMap recorded = Planted::scaling({{"a", 2}}).all_tensors(*job.graph, some_inputs());
  recorded.erase("a");
  EXPECT_EQ(statuses(judge_dump(job, dump_of(some_inputs(), recorded))),
            (Names{"defect", "inherited", "ok"}));
}

TEST(Judge, ALayerThatTheReferenceLacksIsUncheckedAndTheWalkGoesOn) {
  const Job job(graph_of({node("a", "Mystery", {"x"}), node("y", "Neg", {"a"})}), Interpreter(),
                {});
  const Tensor a = noise({300}, 7);
  EXPECT_EQ(statuses(judge_dump(job, dump_of(some_inputs(), {{"a", a}, {"y", scaled(a, -1)}}))),
            (Names{"unchecked", "ok"}));
  EXPECT_EQ(statuses(judge_dump(job, dump_of(some_inputs(), {{"a", a}, {"y", a}}))),
            (Names{"unchecked", "defect"}));
}

TEST(Judge, ALayerOnAnotherDeviceIsUncheckedUnlessItIsWrong) {
  const Job job(chain(), Interpreter(), {});
  Sample sample = dump_from(Planted::scaling({{"b", 2}}), *job.graph);
  sample.observation.fallen_back = {{"a", "on the CPU"}, {"b", "on the CPU"}};
  EXPECT_EQ(statuses(judge_dump(job, sample)), (Names{"unchecked", "defect", "ok"}));
}

TEST(Judge, TheLayersBelowTellADumpsLayoutFromAFault) {
  const Job job(chain(), Interpreter(), {});
  const TensorMap inputs{{"x", noise({1, 4, 4, 4}, 1)}};
  const auto channel_last = [](const Tensor& x) { return transposed(x, {0, 2, 3, 1}); };
  Planted faulty([&](const std::string& name, const Tensor& right, const Request&) {
    return name == "b" ? channel_last(right) : right;
  });
  const TensorMap wide{{"x", noise({1, 3, 4, 5}, 1)}};
  TensorMap nhwc = Planted().all_tensors(*job.graph, wide);
  for (auto& [name, tensor] : nhwc) tensor = channel_last(tensor);
  EXPECT_EQ(statuses(judge_dump(job, dump_of(wide, nhwc))), (Names{"ok", "ok", "ok"}));
  EXPECT_EQ(statuses(judge_dump(job, dump_from(faulty, *job.graph, inputs))),
            (Names{"ok", "defect", "ok"}));
}

TEST(Judge, AConvertedModelIsJudgedOnItsKernelsAndOnItsMeaning) {
  const GraphPtr other =
      graph_of({node("a", "Neg", {"x"}), node("b", "Sigmoid", {"a"}), node("y", "Exp", {"b"})});
  const Job job(chain(), Interpreter(), {.target_graph = other});
  const LayerChecks checks = judge_dump(job, dump_from(Planted::scaling({{"y", 2}}), *other));
  EXPECT_EQ(statuses(checks), (Names{"ok", "conversion", "defect"}));
  EXPECT_EQ(checks.mistranslated, std::vector<size_t>{1});
  EXPECT_FALSE(checks.kernels[1].is_faulty());
  EXPECT_EQ(checks.positions.at("y"), 2U);
}

TEST(Judge, TheOutputsAreThoseOfTheUntappedRun) {
  const Job job(chain(), Interpreter(), {});
  Sample sample = dump_from(Planted(), *job.graph);
  sample.observation.untapped = recording_of({{"y", Tensor::zeros(DType::float32, {300})}});
  const LayerChecks checks = judge_dump(job, sample);
  EXPECT_EQ(statuses(checks), (Names{"ok", "ok", "ok"}));
  EXPECT_FALSE(checks.outputs.within_budget());
}

}  // namespace
}  // namespace layerdiff
