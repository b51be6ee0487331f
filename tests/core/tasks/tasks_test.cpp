#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "diagnosis/acquire/padding.h"
#include "diagnosis/budget.h"
#include "support/targets.h"
#include "tasks/task.h"

namespace layerdiff {
namespace {

TEST(Tally, SharesOfSeveralSamplesAreTakenOverAllTheirCases) {
  Tally tally{{1, 0}, {4, 0}};
  tally.merge({{2, 0, 1}, {2, 0, 1}});
  EXPECT_DOUBLE_EQ(tally.mean(), (3.0 / 6 + 1) / 2);
  EXPECT_TRUE(std::isnan(task_named("segmentation").score({})));
}

/// Whatever fits a task scores perfectly against itself, and a target may give any shape.
TEST(Tasks, TakeAnyOutputsOfTheTarget) {
  const std::vector<Shape> shapes{{},        {0},       {5},          {1, 6},       {3, 4},
                                  {0, 6},    {1, 3, 4}, {1, 3},       {1, 9, 7},    {1, 7, 9},
                                  {1, 0, 4}, {1, 1100}, {1, 1, 6, 6}, {2, 3, 6, 6}, {1, 6, 6}};
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the test must repeat.
  const auto any_tensor = [&] {
    const Tensor x = noise(shapes[random() % shapes.size()], random());
    if (random() % 4 == 0) return x.as(DType::int64);
    return random() % 2 == 0 ? x : mapped(x, [](double v) { return 1 / (1 + std::exp(-v)); });
  };
  for (const Task& task : all_tasks()) {
    int scored = 0;
    for (int round = 0; round < 100; ++round) {
      const TaskSample sample{{{"pixels", noise({1, 3, 6, 6}, 0)}},
                              {"a", "b"},
                              {{"a", any_tensor()}, {"b", any_tensor()}}};
      const Reading reading = task.read(sample);
      if (reading.outputs.empty()) continue;
      const Tally same = reading.score(sample.outputs).tally;
      const Tally other = reading.score({{"a", any_tensor()}, {"b", any_tensor()}}).tally;
      if (same.empty()) continue;
      ++scored;
      EXPECT_EQ(task.score(same), task.higher_is_better ? 1 : 0) << task.name;
      EXPECT_GE(task.badness(other), task.badness(same)) << task.name;
    }
    EXPECT_GT(scored, 0) << task.name;
  }
}

TEST(Budget, ANameMayHoldCommasAndColons) {
  const Budget budget({.budget = "a, b:0 : mse <= 1, iou>=0.9,cosine>0.5", .task = "segmentation"});
  EXPECT_EQ(budget.text(), "iou>=0.9, cosine>0.5, a, b:0:mse<=1");
  EXPECT_TRUE(budget.pools_samples());
  EXPECT_FALSE(Budget({.budget = "iou>=1", .task = "segmentation"}).pools_samples());
}

TEST(Padding, IsFoundOnTheAxisThatCountsTokens) {
  const Graph graph({{"x", DType::float32}, {"attention_mask", DType::float32}}, {"y", "sum"},
                    {node("y", "Transpose", {"x"}), node("sum", "MatMul", {"y", "y"})}, {});
  const Tensor mask = Tensor::of(DType::float32, {2, 2}, {1, 1, 1, 0});
  const Padding padding(Interpreter(), graph,
                        {{"x", noise({2, 2, 2}, 1)}, {"attention_mask", mask}});
  EXPECT_EQ(padding.real("y", {2, 2, 2}).ints(), (Ints{1, 1, 1, 0, 1, 1, 1, 0}));
  EXPECT_FALSE(padding.real("sum", {2, 2, 2}));
}

}  // namespace
}  // namespace layerdiff
