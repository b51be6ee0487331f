#include <gtest/gtest.h>

#include <numbers>

#include "ops/gemm.h"
#include "runtime/interpreter.h"
#include "support/noise.h"

namespace layerdiff {
namespace {

TEST(Gemm, BothKernelsAgreeWithThePlainLoop) {
  constexpr int64_t kRows = 37;
  constexpr int64_t kColumns = 53;
  constexpr int64_t kDepth = 71;
  const Tensor a = noise({kRows, kDepth}, 1);
  const Tensor b = noise({kDepth, kColumns}, 2);
  for (const bool dispatched : {false, true}) {
    Tensor c(DType::float32, {kRows, kColumns});
    const Gemm<float> g{kRows,           kColumns, kDepth,          a.data<float>(), kDepth,
                        b.data<float>(), kColumns, c.data<float>(), kColumns};
    dispatched ? multiply(g, Summation::blocked) : portable::multiply(g);
    for (int64_t i = 0; i < c.size(); ++i) {
      double sum = 0;
      for (int64_t k = 0; k < kDepth; ++k)
        sum += a.at(i / kColumns * kDepth + k) * b.at(k * kColumns + i % kColumns);
      ASSERT_NEAR(c.at(i), sum, 2e-5);
    }
  }
}

TEST(Periodic, AnAngleThatIsUncertainByWholeTurnsAllowsAnyResult) {
  for (const char* op : {"Sin", "Cos", "Tan"}) {
    const auto allowance = [&](double of_angle) {
      const Value angle{Tensor::scalar(DType::float32, 1), DType::float32,
                        Tensor::scalar(DType::float32, of_angle)};
      const Node node{"", op, "", 17, {}, {"y"}};
      return Interpreter().run(node, {angle}, {.track = true}).front().allowance.at(0);
    };
    EXPECT_GE(allowance(2 * std::numbers::pi), 1);
    EXPECT_LT(allowance(1e-6), 1e-5);
  }
}

TEST(Softmax, FlattensOnlyBeforeOpset13) {
  const Values x{Arithmetic().exact(Tensor::zeros(DType::float32, {1, 2, 4}))};
  const auto first = [&](int64_t opset) {
    return Interpreter()
        .run({"", "Softmax", "", opset, {}, {"y"}, {{"axis", int64_t{1}}}}, x, {})
        .front()
        .data.at(0);
  };
  EXPECT_EQ(first(11), 0.125);
  EXPECT_EQ(first(13), 0.5);
}

// The smallest normal fp16 number is 2^-14, and its subnormals are multiples of 2^-24.
TEST(Arithmetic, AToleranceWidensAllowancesAndAnEmulationChangesValues) {
  const Tensor subnormal = Tensor::scalar(DType::float32, 0x1p-20);
  const Formats half{.storage = &format_named("fp16")};
  const Value tolerated =
      Arithmetic{.track = true, .formats = half, .tolerances = {.flushed_subnormals = true}}.stored(
          subnormal, DType::float32);
  EXPECT_EQ(tolerated.data.at(0), 0x1p-20);
  EXPECT_GE(tolerated.allowance.at(0), 0x1p-20);
  const Value emulated =
      Arithmetic{.formats = half, .emulation = {.round_nodes = true, .flush_to_zero = true}}.stored(
          subnormal, DType::float32);
  EXPECT_EQ(emulated.data.at(0), 0);
}

}  // namespace
}  // namespace layerdiff
