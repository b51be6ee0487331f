// Each legitimate kernel is written out here, beside a fault like it that must not be excused.

#include "diagnosis/judge/variants/variants.h"

#include <gtest/gtest.h>

#include <cmath>
#include <set>

#include "diagnosis/judge/judgement.h"
#include "support/kernel.h"
#include "support/targets.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

const Format& half() { return format_named("fp16"); }
double to_half(double x) { return half().round(x); }
Formats in_half() { return {.storage = &half()}; }

TEST(Variants, HaveIdsOfTheirOwn) {
  std::set<std::string_view> ids;
  for (const Variant& variant : all_variants())
    EXPECT_TRUE(ids.insert(variant.id).second) << variant.id;
  EXPECT_TRUE(ids.contains(kHalfSums) && ids.contains(kClampedConstant));
}

TEST(Profiles, NameEveryVariantAndNoOther) {
  std::set<std::string_view> named;
  for (const Profile& profile : all_profiles())
    named.insert(profile.variants.begin(), profile.variants.end());
  std::set<std::string_view> ids;
  for (const Variant& variant : all_variants()) ids.insert(variant.id);
  EXPECT_EQ(named, ids);
  EXPECT_THROW(profile_named("npu"), InputError);
}

TEST(Variants, ScalesByRow) {
  constexpr int64_t kRows = 16;
  constexpr int64_t kDepth = 64;
  const Tensor x = noise({kRows, kDepth}, 1);
  const Tensor w = noise({kDepth, 32}, 2);
  Kernel kernel{
      graph_of(
          {node("size", "Abs", {"x"}),
           node("peak", "ReduceMax", {"size"}, {{"keepdims", int64_t{0}}}),
           node("s", "Div", {"peak", "steps"}), node("q", "QuantizeLinear", {"x", "s", "z"}),
           node("real", "DequantizeLinear", {"q", "s", "z"}), node("y", "MatMul", {"real", "w"})},
          {{"steps", scalar(127)}, {"z", scalar(0, DType::int8)}, {"w", w}}),
      x,
      {},
      "xnnpack"};
  std::vector<double> rounded;
  for (int64_t row = 0; row < kRows; ++row) {
    const double step = largest_finite(taken(x, 0, {row})) / 127;
    for (int64_t i = 0; i < kDepth; ++i)
      rounded.push_back(step * std::round(x.at(row * kDepth + i) / step));
  }
  const Tensor y =
      Planted().all_tensors(*graph_of({node("y", "MatMul", {"x", "w"})}, {{"w", w}}),
                            {{"x", Tensor::of(DType::float32, x.shape(), rounded)}})["y"];
  EXPECT_EQ(kernel.judged(y).status, Status::ok);
  EXPECT_EQ(kernel.judged(scaled(y, 1.03)).status, Status::defect);
  kernel.profile = "onnxruntime";
  EXPECT_EQ(kernel.judged(y).status, Status::defect);
}

TEST(Variants, TwoSignedBytes) {
  const TensorMap constants{{"s", scalar(1)},
                            {"z", scalar(0, DType::int16)},
                            {"w", Tensor::of(DType::float32, {1, 1}, std::vector<double>{0.5})}};
  const Kernel kernel{graph_of({node("real", "DequantizeLinear", {"x", "s", "z"}),
                                node("sum", "MatMul", {"real", "w"}),
                                node("y", "QuantizeLinear", {"sum", "s", "z"})},
                               constants, DType::int16),
                      Tensor::of(DType::int16, {4, 1}, std::vector<double>{32766, 100, -32766, 8}),
                      {},
                      "htp"};
  const auto codes = [](double first, double third) {
    return Tensor::of(DType::int16, {4, 1}, std::vector<double>{first, 50, third, 4});
  };
  expect_only_excused(kernel, "two_signed_bytes", codes(16320, -16383), codes(16320, -16200));
}

TEST(Variants, TheErrorOfAGeluIn16BitsGrowsWithItsInput) {
  constexpr double kStep = 1e-4;
  const Tensor x = scaled(noise({500}, 1), 3);
  const Kernel kernel{
      graph_of({node("real", "Gelu", {"x"}), node("y", "QuantizeLinear", {"real", "s", "z"})},
               {{"s", scalar(kStep)}, {"z", scalar(2000, DType::uint16)}}),
      x,
      {},
      "htp"};
  const auto with_table_off_by = [&](double error) {
    const auto code = [=](double v) {
      const double y = v * ((1 + std::erf(v / std::sqrt(2))) / 2 + error);
      return std::clamp(std::round(y / kStep) + 2000, 0.0, 65535.0);
    };
    return mapped(x, code).as(DType::uint16);
  };
  expect_only_excused(kernel, "fixed_point_multiplier", with_table_off_by(0x1p-12),
                      with_table_off_by(0.02));
}

TEST(Profiles, OnlyTheHtpMayBeStepsOffIn16BitCodes) {
  const Tensor codes = mapped(noise({500}, 1), [](double x) { return std::round(2000 * x); });
  Kernel kernel{graph_of({node("y", "QuantizeLinear", {"x", "s", "z"})},
                         {{"s", scalar(1)}, {"z", scalar(0, DType::int16)}}),
                codes};
  const auto status = [&](const char* profile, double steps) {
    kernel.profile = profile;
    return kernel.judged(mapped(codes, [=](double x) { return x + steps; }).as(DType::int16))
        .status;
  };
  EXPECT_EQ(status("htp", 2), Status::ok);
  EXPECT_EQ(status("unknown", 2), Status::unchecked);
  EXPECT_EQ(status("onnxruntime", 2), Status::defect);
  EXPECT_EQ(status("htp", 30), Status::defect);
  EXPECT_EQ(status("unknown", 30), Status::defect);
}

TEST(Profiles, TheHtpsSoftmaxMayRoundTwiceButNotTruncate) {
  constexpr int64_t kWidth = 8;
  constexpr double kSteps = 127;
  const Tensor x = noise({200, kWidth}, 1);
  const Kernel kernel{
      graph_of({node("p", "Softmax", {"x"}), node("y", "QuantizeLinear", {"p", "s"})},
               {{"s", scalar(1 / kSteps)}}),
      x,
      {},
      "htp"};
  std::vector<double> sums(x.size() / kWidth);
  for (int64_t i = 0; i < x.size(); ++i) sums[i / kWidth] += std::exp(x.at(i));
  std::vector<double> twice;
  std::vector<double> truncated;
  for (int64_t i = 0; i < x.size(); ++i) {
    const double p = std::exp(x.at(i)) / sums[i / kWidth];
    twice.push_back(std::round(std::round(256 * p) / 256 * kSteps));
    truncated.push_back(std::floor(p * kSteps));
  }
  expect_only_excused(kernel, "fixed_point_multiplier", Tensor::of(DType::uint8, x.shape(), twice),
                      Tensor::of(DType::uint8, x.shape(), truncated));
}

TEST(Profiles, TheHtpsSoftmaxMayDivideByAWholeNumberUnlessThatIsSmall) {
  const auto judged = [](int64_t width, double steps, double steps_taken, const char* profile) {
    const Kernel kernel{
        graph_of({node("p", "Softmax", {"x"}), node("y", "QuantizeLinear", {"p", "s"})},
                 {{"s", scalar(1 / steps)}}),
        scaled(noise({200, width}, 1), 0.02),
        {},
        profile};
    const Tensor p = Planted().all_tensors(*kernel.graph, {{"x", kernel.x}})["p"];
    const auto code = [=](double v) { return std::round(v * steps_taken); };
    return kernel.judged(mapped(p, code).as(DType::uint8));
  };
  // The emulator takes 1771 steps for 1726.6, and 32768 for 27492.
  EXPECT_EQ(judged(8, 1726.6, 1771, "htp").variant, "whole_softmax_divisor");
  EXPECT_EQ(judged(8, 1726.6, 1771, "htp").status, Status::ok);
  EXPECT_EQ(judged(8, 1726.6, 1790, "htp").status, Status::defect);
  EXPECT_EQ(judged(8, 1726.6, 1771, "xnnpack").status, Status::defect);
  EXPECT_EQ(judged(256, 27492, 32768, "htp").status, Status::defect);
}

TEST(Profiles, TheHtpsNormalisationMayLoseHalfAStepAlsoWhenItIsWrittenInSteps) {
  constexpr double kStep = 0.03;
  Kernel kernel{graph_of({node("square", "Mul", {"x", "x"}), node("mean", "ReduceMean", {"square"}),
                          node("root", "Sqrt", {"mean"}), node("n", "Div", {"x", "root"}),
                          node("y", "QuantizeLinear", {"n", "s", "z"})},
                         {{"s", scalar(kStep)}, {"z", scalar(0, DType::int8)}}),
                noise({500}, 1),
                {},
                "htp"};
  const Tensor n = Planted().all_tensors(*kernel.graph, {{"x", kernel.x}})["n"];
  const auto lower_by = [&](double steps) {
    const auto code = [=](double v) { return std::round(v / kStep - steps); };
    return mapped(n, code).as(DType::int8);
  };
  expect_only_excused(kernel, "fixed_point_multiplier", lower_by(0.47), lower_by(1.5));
  kernel.profile = "xnnpack";
  EXPECT_EQ(kernel.judged(lower_by(0.47)).status, Status::defect);
}

TEST(Variants, SingleStepsMayComeOnTopOfTiesThatLeanOneWay) {
  // A tenth of the values are just under a tie, and the others far from one.
  std::vector<double> values(2000);
  for (size_t i = 0; i < values.size(); ++i) values[i] = i % 10 == 0 ? 20.49 : 50;
  const Kernel kernel{graph_of({node("y", "QuantizeLinear", {"x", "s"})}, {{"s", scalar(1)}}),
                      Tensor::of(DType::float32, {2000}, values)};
  const auto with_steps = [&](double first, double second) {
    std::vector<double> codes(values.size());
    for (size_t i = 0; i < codes.size(); ++i) codes[i] = i % 10 == 0 ? 21 : 50;
    for (size_t i = 0; i < codes.size(); i += 50) {
      codes[i + 1] += first;
      codes[i + 2] += second;
    }
    return Tensor::of(DType::uint8, kernel.x.shape(), codes);
  };
  expect_only_excused(kernel, "fixed_point_multiplier", with_steps(1, -1), with_steps(1, 1));
  EXPECT_EQ(kernel.judged(with_steps(1, 0)).status, Status::ok);

  const Kernel with_untapped{
      graph_of({node("q", "QuantizeLinear", {"x", "fine", "z"}),
                node("d", "DequantizeLinear", {"q", "fine", "z"}),
                node("y", "QuantizeLinear", {"d", "s"})},
               {{"fine", scalar(0.01)}, {"z", scalar(0, DType::int16)}, {"s", scalar(1)}}),
      kernel.x};
  EXPECT_EQ(with_untapped.judged(with_steps(1, 0)).status, Status::defect);
}

TEST(Profiles, OnnxRuntimesSoftmaxMayLoseOneStepIn255ButNoMore) {
  const Tensor x = scaled(noise({2000, 2}, 1), 3);
  Kernel kernel{graph_of({node("p", "Softmax", {"x"}), node("y", "QuantizeLinear", {"p", "s"})},
                         {{"s", scalar(1.0 / 255)}}),
                x,
                {},
                "onnxruntime"};
  const auto times = [&](double factor) {
    std::vector<double> codes(x.size());
    for (int64_t i = 0; i < x.size(); ++i)
      codes[i] = std::round(factor / (1 + std::exp(x.at(i ^ 1) - x.at(i))));
    return Tensor::of(DType::uint8, x.shape(), codes);
  };
  expect_only_excused(kernel, "whole_softmax_scale", times(254), times(253));
  kernel.profile = "openvino";
  EXPECT_EQ(kernel.judged(times(254)).status, Status::defect);
}

TEST(Profiles, TheHtpsInnerResultsMayStopOnlyAtTwiceTheLargestFp16) {
  Kernel kernel{graph_of({node("square", "Mul", {"x", "x"}), node("y", "Sqrt", {"square"})}),
                Tensor::of(DType::float32, {3}, {2, 300, 500}), in_half(), "htp"};
  const auto stopping_at = [](double limit) {
    return Tensor::of(DType::float32, {3}, {2, 300, to_half(std::sqrt(limit))});
  };
  expect_only_excused(kernel, "extended_overflow", stopping_at(131008), stopping_at(110000),
                      Status::overflow);
  kernel.profile = "onnxruntime";
  EXPECT_EQ(kernel.judged(stopping_at(131008)).status, Status::defect);
}

TEST(Variants, AFusedKernelMaySkipAQuantiserButNotScale) {
  const Kernel kernel{
      graph_of({node("q", "QuantizeLinear", {"x", "coarse", "z"}),
                node("d", "DequantizeLinear", {"q", "coarse", "z"}), node("n", "Neg", {"d"}),
                node("y", "QuantizeLinear", {"n", "fine", "z"})},
               {{"coarse", scalar(0.2)}, {"fine", scalar(0.05)}, {"z", scalar(0, DType::int8)}}),
      noise({500}, 1)};
  const auto codes = [&](double gain) {
    return mapped(kernel.x, [=](double x) { return std::round(-gain * x / 0.05); }).as(DType::int8);
  };
  expect_only_excused(kernel, "skipped_quantisers", codes(1), codes(1.2));
}

TEST(Variants, WinogradsErrorMustBeNoise) {
  constexpr int64_t kChannels = 16;
  const Tensor x = noise({1, kChannels, 18, 18}, 1);
  const Tensor ones =
      Tensor::of(DType::float32, {1, kChannels, 3, 3}, std::vector<double>(9 * kChannels, 1));
  Kernel kernel{graph_of({node("y", "Conv", {"x", "w"})}, {{"w", ones}}), x};
  std::vector<double> sums(256);
  for (int64_t i = 0; i < 256; ++i) {
    for (int64_t k = 0; k < 9 * kChannels; ++k)
      sums[i] += x.at((k / 9 * 18 + i / 16 + k % 9 / 3) * 18 + i % 16 + k % 3);
  }
  const Tensor y = Tensor::of(DType::float32, {1, 1, 16, 16}, sums);
  const Tensor noisy = transform(
      DType::float32, [](double v, double n) { return v + 6e-5 * n; }, y, noise(y.shape(), 2));
  expect_only_excused(kernel, "winograd", noisy, scaled(y, 1 + 8e-6));
  kernel.profile = "onnxruntime";
  EXPECT_EQ(kernel.judged(noisy).status, Status::defect);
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

TEST(Variants, OnlyOpenVinoMayComputeFloat64InFloat32) {
  const Tensor x = noise({1, 64}, 1, DType::float64);
  Kernel kernel{graph_of({node("y", "Neg", {"x"})}, {}, DType::float64), x, {}, "openvino"};
  const Tensor single = scaled(x, -1).as(DType::float32).as(DType::float64);
  expect_only_excused(kernel, "no_float64", single, single.as(DType::float16).as(DType::float64));
  kernel.profile = "onnxruntime";
  EXPECT_EQ(kernel.judged(single).status, Status::defect);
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
