#include <gtest/gtest.h>

#include <cmath>

#include "diagnosis/measure/detail.h"
#include "diagnosis/measure/excess.h"
#include "diagnosis/measure/replay.h"
#include "diagnosis/measure/texture.h"
#include "support/targets.h"

namespace layerdiff {
namespace {

/// A hundred ones, each with an allowance of 1/128.
Value ones() {
  Value value = Arithmetic().exact(Tensor::of(DType::float32, {100}, std::vector<double>(100, 1)));
  value.allowance = scaled(value.data, 1.0 / 128);
  return value;
}

Tensor with_element(const Tensor& x, size_t offset, double value) {
  std::vector<double> values = x.doubles();
  values.at(offset) = value;
  return Tensor::of(x.type(), x.shape(), values);
}

TEST(Excess, AllElementsMayBeTwoAllowancesOffAndOneMayBeEight) {
  const Value expected = ones();
  const auto all_off = [&](double by) {
    return excess_of(expected, scaled(expected.data, 1 + by / 128), {});
  };
  EXPECT_DOUBLE_EQ(all_off(1.5).norm, 1.5);
  EXPECT_TRUE(all_off(2).passes());
  EXPECT_FALSE(all_off(2.25).passes());
  const auto one_off = [&](double by) {
    return excess_of(expected, with_element(expected.data, 42, 1 + by / 128), {});
  };
  EXPECT_TRUE(one_off(8).passes());
  EXPECT_FALSE(one_off(9).passes());
  EXPECT_EQ(one_off(9).worst, 42);
}

TEST(Excess, AWrongShapeIntegerOrNanNeverPasses) {
  EXPECT_EQ(excess_of(ones(), ones().data.reshaped({10, 10}), {}).mismatch,
            Excess::Mismatch::shape);
  EXPECT_EQ(excess_of(ones(), with_element(ones().data, 3, kNaN), {}).mismatch,
            Excess::Mismatch::non_finite);
  // These two are the same as doubles.
  const int64_t large = int64_t{1} << 60;
  const Excess integers =
      excess_of(Arithmetic().exact(Tensor::list({large})), Tensor::list({large + 1}), {});
  EXPECT_EQ(integers.mismatch, Excess::Mismatch::integers);
  EXPECT_FALSE(integers.passes());
}

TEST(Excess, InfinityIsRightForWhatTheFormatCannotHold) {
  const Arithmetic half{.formats = {.storage = &format_named("fp16")}};
  const Excess beyond = excess_of(half.exact(scalar(7e4)), scalar(kInfinity), half);
  EXPECT_TRUE(beyond.passes());
  EXPECT_EQ(beyond.overflows, 1);
  EXPECT_FALSE(excess_of(half.exact(scalar(6e4)), scalar(kInfinity), half).passes());
}

TEST(Excess, SingleStepsAreNoiseOnlyIfRareAndEven) {
  EXPECT_TRUE(is_requantisation_noise({.step_up = 150, .step_down = 150}, 10000));
  EXPECT_FALSE(is_requantisation_noise({.step_up = 300}, 10000));
  EXPECT_FALSE(is_requantisation_noise({.step_up = 1000, .step_down = 1000}, 10000));
  EXPECT_FALSE(
      is_requantisation_noise({.step_up = 150, .step_down = 150, .beyond_one_step = 1}, 10000));
}

TEST(Replayer, ALayerStartsFromTheTargetsValuesAndNotFromTheModelsInputs) {
  const GraphPtr graph = chain();
  const Interpreter interpreter;
  const Taps taps({{"x", scalar(5)}}, {{0, recording_of({{"a", scalar(0.5)}})}}, {{"a", "a"}});
  const Replayer replayer(interpreter, *graph, taps, {});
  const Layer layer = layer_above(*graph, "y", {"a"});
  const Value y = replayer.replay(layer, replayer.arithmetic);
  EXPECT_NEAR(y.data.at(0), std::exp(std::tanh(0.5)), 1e-6);
  EXPECT_GT(y.allowance.at(0), 0);
  EXPECT_EQ(replayer.replay(layer, {}, {{{"b", Arithmetic().exact(scalar(0))}}}).data.at(0), 1);
}

TEST(Texture, AGainIsToldFromNoise) {
  const Value expected = Arithmetic().exact(noise({4, 500}, 1));
  EXPECT_NEAR(texture_of(expected, scaled(expected.data, 1.1)).gain, 1, 1e-6);
  const Tensor noisy =
      transform(DType::float32, std::plus<>(), expected.data, scaled(noise({4, 500}, 2), 0.1));
  EXPECT_LT(texture_of(expected, noisy).gain, 0.01);
}

TEST(Detail, ListsTheWorstElement) {
  const Tensor expected = ones().data.reshaped({10, 10});
  const Detail detail = detail_of(expected, with_element(expected, 42, 3), true);
  ASSERT_EQ(detail.worst.size(), 1U);
  EXPECT_EQ(detail.worst[0].index, (Ints{4, 2}));
  EXPECT_EQ(detail.heat[4], "0090000000");
}

}  // namespace
}  // namespace layerdiff
