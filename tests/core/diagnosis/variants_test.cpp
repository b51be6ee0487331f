// Each legitimate kernel is written out here, beside a fault like it that must not be excused.

#include "diagnosis/judge/variants/variants.h"

#include <gtest/gtest.h>

#include <cmath>
#include <set>

#include "diagnosis/judge/judgement.h"
#include "support/targets.h"

namespace layerdiff {
namespace {

const Format& half() { return format_named("fp16"); }
double to_half(double x) { return half().round(x); }
Formats in_half() { return {.storage = &half()}; }

/// The whole graph as one layer.
struct Kernel {
  GraphPtr graph;
  Tensor x;
  Formats formats;

  [[nodiscard]] Judgement judged(const Tensor& actual) const {
    const Interpreter interpreter;
    const Replayer replayer(interpreter, *graph,
                            Taps({{"x", x}}, {{0, recording_of({{"y", actual}})}}, {{"y", "y"}}),
                            formats);
    const Layer layer = layer_above(*graph, "y", {});
    return judge_layer(replayer, layer, replayer.replay(layer, replayer.arithmetic), actual);
  }
};

void expect_only_excused(const Kernel& kernel, std::string_view variant, const Tensor& legitimate,
                         const Tensor& faulty, Status status = Status::ok) {
  EXPECT_EQ(kernel.judged(legitimate).variant, variant);
  EXPECT_EQ(kernel.judged(legitimate).status, status);
  EXPECT_EQ(kernel.judged(faulty).variant, "");
  EXPECT_EQ(kernel.judged(faulty).status, Status::defect);
}

TEST(Variants, HaveIdsOfTheirOwn) {
  std::set<std::string_view> ids;
  for (const Variant& variant : all_variants())
    EXPECT_TRUE(ids.insert(variant.id).second) << variant.id;
  EXPECT_TRUE(ids.contains(kHalfSums) && ids.contains(kClampedConstant));
}

TEST(Variants, ThePlainKernelNeedsNone) {
  const Kernel kernel{graph_of({node("y", "Tanh", {"x"})}), noise({300}, 1)};
  const Tensor y = mapped(kernel.x, [](double x) { return std::tanh(x); });
  expect_only_excused(kernel, "", y, scaled(y, 1.001));
}

TEST(Variants, SingleStepsMustGoBothWays) {
  const Tensor codes = mapped(noise({5000}, 1), [](double x) { return 100 + std::round(10 * x); });
  const Kernel kernel{graph_of({node("y", "QuantizeLinear", {"x", "s"})}, {{"s", scalar(1)}}),
                      codes};
  const auto stepping = [&](int up, int down) {
    std::vector<double> values = codes.doubles();
    for (size_t i = 0; i < values.size(); i += 50) {
      values[i] += up;
      values[i + 1] += down;
    }
    return Tensor::of(DType::uint8, codes.shape(), values);
  };
  expect_only_excused(kernel, "single_steps", stepping(1, -1), stepping(1, 1));
}

TEST(Variants, AFixedPointMultiplierMayTipOnlyNearTies) {
  const auto quantiser = graph_of({node("y", "QuantizeLinear", {"x", "s"})}, {{"s", scalar(1)}});
  const auto all = [](DType type, double value) {
    return Tensor::of(type, {100}, std::vector<double>(100, value));
  };
  EXPECT_EQ((Kernel{quantiser, all(DType::float32, 7.48)}.judged(all(DType::uint8, 8)).variant),
            "fixed_point_multiplier");
  EXPECT_EQ((Kernel{quantiser, all(DType::float32, 7.2)}.judged(all(DType::uint8, 8)).status),
            Status::defect);
}

TEST(Variants, OnlySubnormalsMayBeFlushed) {
  const Kernel kernel{graph_of({node("y", "Mul", {"x", "x"})}),
                      mapped(noise({300}, 1), [](double x) { return to_half(x / 32); }), in_half()};
  const auto flushed_below = [&](double limit) {
    return mapped(kernel.x, [=](double x) { return x * x < limit ? 0 : to_half(x * x); });
  };
  expect_only_excused(kernel, "flushed_subnormals", flushed_below(0x1p-14), flushed_below(0x1p-9));
}

TEST(Variants, AFloat64NormalisationMayBeFloat32Inside) {
  const Tensor x = noise({1, 64}, 1, DType::float64);
  const Kernel kernel{graph_of({node("y", "LpNormalization", {"x"})}, {}, DType::float64), x};
  double squares = 0;
  for (const double v : x.doubles()) squares += v * v;
  const Tensor y = scaled(x, 1 / std::sqrt(squares));
  expect_only_excused(kernel, "float32_inside", y.as(DType::float32).as(DType::float64),
                      y.as(DType::float16).as(DType::float64));
}

TEST(Variants, SumsMayBeFp16UnlessTheAccumulatorIsStated) {
  constexpr int64_t kRows = 64;
  constexpr int64_t kDepth = 4096;
  const Tensor x = mapped(noise({kRows, kDepth}, 1), to_half);
  const Tensor w = mapped(noise({kDepth, 1}, 2), to_half);
  std::vector<double> sums(kRows);
  for (int64_t i = 0; i < x.size(); ++i)
    sums[i / kDepth] = to_half(sums[i / kDepth] + x.at(i) * w.at(i % kDepth));
  const Tensor y = Tensor::of(DType::float32, {kRows, 1}, sums);
  Kernel kernel{graph_of({node("y", "MatMul", {"x", "w"})}, {{"w", w}}), x, in_half()};
  expect_only_excused(kernel, kHalfSums, y, scaled(y, 1.05));
  kernel.formats.accumulator = &format_named("fp32");
  EXPECT_EQ(kernel.judged(y).status, Status::defect);
}

TEST(Variants, AConstantMayBeClampedOnlyToAKnownLimit) {
  const Kernel kernel{graph_of({node("y", "Add", {"x", "mask"})}, {{"mask", scalar(-1e9)}}),
                      noise({300}, 1), in_half()};
  const auto with_mask = [&](double mask) {
    return mapped(kernel.x, [=](double x) { return to_half(x + mask); });
  };
  expect_only_excused(kernel, kClampedConstant, with_mask(-1e4), with_mask(-100), Status::overflow);
}

TEST(Variants, AnInnerResultMayOverflowOnlyWhereItIsTooLarge) {
  const Kernel kernel{graph_of({node("square", "Mul", {"x", "x"}), node("y", "Sqrt", {"square"})}),
                      Tensor::of(DType::float32, {3}, {2, 100, 300}), in_half()};
  expect_only_excused(kernel, "node_overflow", Tensor::of(DType::float32, {3}, {2, 100, kInfinity}),
                      Tensor::of(DType::float32, {3}, {2, kInfinity, kInfinity}), Status::overflow);
}

}  // namespace
}  // namespace layerdiff
