// LiteRT's kernels are written out here, each beside a fault like it that must not be excused.

#include <gtest/gtest.h>

#include <cmath>

#include "support/kernel.h"
#include "support/targets.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

Tensor result_of(const Graph& graph, const Tensor& x) {
  return Planted().all_tensors(graph, {{"x", x}})["y"];
}

TEST(LiteRt, QuantisesTheInputOfAHybridConvolution) {
  const Tensor x = noise({1, 8, 6, 6}, 1);
  const Tensor codes = mapped(noise({4, 8, 3, 3}, 2), [](double w) { return std::round(30 * w); });
  Kernel kernel{
      graph_of({node("w", "DequantizeLinear", {"codes", "s"}), node("y", "Conv", {"x", "w"})},
               {{"codes", codes.as(DType::int8)}, {"s", scalar(0.01)}}),
      x,
      {},
      "litert"};
  const auto with_steps = [&](double steps) {
    const double step = largest_finite(x) / steps;
    return result_of(*kernel.graph,
                     mapped(x, [=](double v) { return step * std::round(v / step); }));
  };
  expect_only_excused(kernel, "dynamic_codes", with_steps(127), with_steps(63));
  EXPECT_EQ(kernel.judged(scaled(with_steps(127), 1.001)).status, Status::defect);
  kernel.profile = "litert_gpu";
  EXPECT_EQ(kernel.judged(with_steps(127)).status, Status::defect);
}

TEST(LiteRt, TakesTheZeroPointOf4BitWeightsOffInFloats) {
  constexpr int64_t kDepth = 2048;
  constexpr int64_t kUnits = 64;
  constexpr float kZeroPoint = 7;
  constexpr float kScale = 0.37F;
  const Tensor x = mapped(noise({1, kDepth}, 1), [](double v) { return std::abs(v); });
  const Tensor w = mapped(noise({kDepth, kUnits}, 2), [](double v) { return std::round(v / 4); });
  const Kernel kernel{
      graph_of({node("w", "DequantizeLinear", {"codes", "s"}), node("y", "MatMul", {"x", "w"})},
               {{"codes", w.as(DType::int8)}, {"s", scalar(kScale)}}),
      x,
      {},
      "litert"};
  const auto step = static_cast<float>(largest_finite(x) / INT8_MAX);
  std::vector<double> y;
  for (int64_t unit = 0; unit < kUnits; ++unit) {
    float products = 0;  // Both sums are whole numbers, and exact.
    float codes = 0;
    for (int64_t k = 0; k < kDepth; ++k) {
      const float code = std::round(static_cast<float>(x.at(k)) / step);
      products += code * (static_cast<float>(w.at(k * kUnits + unit)) + kZeroPoint);
      codes += code;
    }
    y.push_back(products * step * kScale - codes * kZeroPoint * step * kScale);
  }
  const Tensor right = Tensor::of(DType::float32, {1, kUnits}, y);
  expect_only_excused(kernel, "dynamic_codes", right, scaled(right, 1.001));
}

/// From each int8 code to codes with another step.
Kernel requantiser(double multiplier, const char* profile) {
  std::vector<double> codes(2560);
  for (size_t i = 0; i < codes.size(); ++i) codes[i] = static_cast<double>(i % 256) + INT8_MIN;
  return {graph_of({node("real", "DequantizeLinear", {"x", "s", "z"}),
                    node("y", "QuantizeLinear", {"real", "one", "z"})},
                   {{"s", scalar(multiplier)}, {"one", scalar(1)}, {"z", scalar(0, DType::int8)}},
                   DType::int8),
          Tensor::of(DType::int8, {std::ssize(codes)}, codes),
          {},
          profile};
}

TEST(LiteRt, RoundsTwiceOnlyWhereItsMultiplierHasAShift) {
  const auto judged = [](double multiplier, double offset, const char* profile) {
    const Kernel kernel = requantiser(multiplier, profile);
    const auto twice = [=](double q) {
      return std::round(std::floor(2 * (multiplier * q + offset) + 0.5) / 2);
    };
    return kernel.judged(mapped(kernel.x, twice)).status;
  };
  EXPECT_EQ(judged(0.31, 0, "litert"), Status::ok);
  EXPECT_EQ(judged(0.31, 0, "onnxruntime"), Status::defect);
  EXPECT_EQ(judged(0.31, 0.5, "litert"), Status::defect);
  EXPECT_EQ(judged(0.71, 0, "litert"), Status::defect);
}

TEST(LiteRt, XnnpackRequantisesWithAMultiplierOf8Bits) {
  constexpr double kMultiplier = 181.49 / 256;
  Kernel kernel = requantiser(kMultiplier, "litert_xnnpack");
  kernel.x = mapped(kernel.x, [](double q) { return std::max(q, -1 - q); });  // All err one way.
  const auto with = [&](double parts, double offset) {
    return mapped(kernel.x, [=](double q) { return std::floor(q * parts / 256 + 0.5) + offset; });
  };
  expect_only_excused(kernel, "short_multiplier", with(181, 0), with(181, 1));
  EXPECT_EQ(kernel.judged(with(179, 0)).status, Status::defect);
  kernel.profile = "litert";
  EXPECT_EQ(kernel.judged(with(181, 0)).status, Status::defect);
}

TEST(LiteRt, InterpolatesAFunctionOf16BitCodes) {
  constexpr double kStep = 2e-4;
  std::vector<double> codes;
  for (int code = 200; code < 3000; code += 7) codes.push_back(code);
  const Kernel kernel{
      graph_of({node("real", "DequantizeLinear", {"x", "s", "z"}), node("log", "Log", {"real"}),
                node("y", "QuantizeLinear", {"log", "s", "z"})},
               {{"s", scalar(kStep)}, {"z", scalar(0, DType::int16)}}, DType::int16),
      Tensor::of(DType::int16, {std::ssize(codes)}, codes),
      {},
      "litert"};
  const auto table = [&](double apart, double gain) {
    return mapped(kernel.x, [=](double q) {
      const double entry = std::max(apart * std::floor(q / apart), 1.0);
      const double y = std::lerp(std::log(entry * kStep), std::log((entry + apart) * kStep),
                                 (q - entry) / apart);
      return std::round(gain * y / kStep);
    });
  };
  expect_only_excused(kernel, "interpolated_table", table(128, 1), table(512, 1));
  EXPECT_EQ(kernel.judged(table(128, 1.02)).status, Status::defect);
}

TEST(LiteRt, ATapIsFalseOnlyIfItsReadersGotTheRightValues) {
  const GraphPtr graph = graph_of({node("a", "Neg", {"x"}), node("y", "Exp", {"a"})});
  const Tensor x = noise({300}, 1);
  const auto judged = [&](double gain_in_tap, double gain_read, const char* profile) {
    const TensorMap taps{{"a", scaled(x, -gain_in_tap)},
                         {"y", mapped(x, [=](double v) { return std::exp(-gain_read * v); })}};
    const Interpreter interpreter;
    const Replayer replayer(interpreter, *graph,
                            Taps({{"x", x}}, {{0, recording_of(taps)}}, {{"a", "a"}, {"y", "y"}}),
                            {}, profile_named(profile));
    const Layer layer = layer_above(*graph, "a", {});
    return judge_layer(replayer, layer, replayer.replay(layer, replayer.arithmetic), taps.at("a"));
  };
  EXPECT_EQ(judged(2, 1, "litert_gpu").variant, "false_tap");
  EXPECT_EQ(judged(2, 1, "litert_gpu").status, Status::ok);
  EXPECT_EQ(judged(2, 2, "litert_gpu").status, Status::defect);
  EXPECT_EQ(judged(2, 1.01, "litert_gpu").status, Status::defect);
  EXPECT_EQ(judged(2, 1, "litert").status, Status::defect);
  EXPECT_EQ(judged(2, 1, "unknown").status, Status::defect);
}

/// Sums of products in fp16, from the last term to the first. The reference starts with the first.
Tensor summed_backwards(const Tensor& x, const Tensor& w) {
  const Format& half = format_named("fp16");
  std::vector<double> sums;
  for (int64_t row = 0; row < x.dim(0); ++row) {
    for (int64_t column = 0; column < w.dim(1); ++column) {
      double sum = 0;
      for (int64_t k = x.dim(1) - 1; k >= 0; --k)
        sum = half.round(sum + half.round(x.at(row * x.dim(1) + k) * w.at(k * w.dim(1) + column)));
      sums.push_back(sum);
    }
  }
  return Tensor::of(DType::float32, {x.dim(0), w.dim(1)}, sums);
}

Tensor half_noise(const Shape& shape, unsigned seed) {
  return mapped(noise(shape, seed), [](double v) { return format_named("fp16").round(v); });
}

TEST(HalfSums, OfOneElementAreNotAccusedByChance) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    const Tensor x = half_noise({1, 1024}, seed);
    const Tensor w = half_noise({1024, 1}, seed + 100);
    const Kernel kernel{graph_of({node("y", "MatMul", {"x", "w"})}, {{"w", w}}),
                        x,
                        {.storage = &format_named("fp16")},
                        "litert_gpu"};
    const Tensor y = summed_backwards(x, w);
    EXPECT_EQ(kernel.judged(y).status, Status::ok) << seed;
    EXPECT_EQ(kernel.judged(mapped(y, [](double v) { return v + 8; })).status, Status::defect);
  }
}

TEST(HalfSums, BelowAClampAreNotAccusedByChance) {
  for (unsigned seed = 0; seed < 4; ++seed) {
    const Tensor x = half_noise({16, 512}, seed);
    const Tensor w = half_noise({512, 64}, seed + 100);
    const Kernel kernel{
        graph_of({node("sum", "MatMul", {"x", "w"}), node("y", "Relu", {"sum"})}, {{"w", w}}),
        x,
        {.storage = &format_named("fp16")},
        "litert_gpu"};
    const Tensor sums = summed_backwards(x, w);
    const auto clamped = [&](double slope, double gain) {
      return mapped(sums, [=](double v) { return v < 0 ? slope * v : gain * v; });
    };
    EXPECT_EQ(kernel.judged(clamped(0, 1)).status, Status::ok) << seed;
    EXPECT_EQ(kernel.judged(clamped(0.02, 1)).status, Status::defect);
    EXPECT_EQ(kernel.judged(clamped(0, 1.02)).status, Status::defect);
  }
}

}  // namespace
}  // namespace layerdiff
