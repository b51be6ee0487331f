#include "diagnosis/diagnosis.h"

#include <gtest/gtest.h>

#include <cmath>

#include "noise.h"
#include "ops/gemm.h"
#include "runtime/simulator.h"
#include "tensor/blocks.h"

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

GraphPtr small_graph() {
  return std::make_shared<Graph>(std::vector<Graph::Input>{{"x", DType::float32}}, Names{"y"},
                                 std::vector<Node>{{"neg", "Neg", "", 13, {"x"}, {"a"}},
                                                   {"tanh", "Tanh", "", 13, {"a"}, {"b"}},
                                                   {"exp", "Exp", "", 13, {"b"}, {"y"}}},
                                 TensorMap{});
}

/// Computes small_graph() with the C library, and scales its Tanh.
class Scaling : public Backend {
 public:
  explicit Scaling(double gain) : gain_(gain) {}

  void run(const Graph& /*graph*/, const Request& request, const Sink& sink) override {
    const Tensor a = transform(DType::float32, [](double x) { return -x; }, request.inputs.at("x"));
    const Tensor b = transform(DType::float32, [&](double x) { return gain_ * std::tanh(x); }, a);
    sink("a", a);
    sink("b", b);
    sink("y", transform(DType::float32, [](double x) { return std::exp(x); }, b));
  }

 private:
  double gain_;
};

Result diagnose(Backend&& backend, unsigned seed) {
  Diagnosis diagnosis(small_graph(), Interpreter(), {});
  diagnosis.add({{"x", noise({300}, seed)}}, backend);
  return diagnosis.result();
}

TEST(Diagnosis, BlamesTheFaultyLayerAlone) {
  for (unsigned seed = 0; seed < 10; ++seed) {
    EXPECT_EQ(diagnose(Scaling(1), seed).verdict(), "match");
    const Result result = diagnose(Scaling(1.001), seed);
    ASSERT_EQ(result.findings.size(), 1U);
    EXPECT_EQ(result.findings[0].place.name, "tanh");
    EXPECT_EQ(result.findings[0].cause.id, "gain");
  }
}

TEST(Diagnosis, InfersTheFormatOfASimulatedTarget) {
  for (const char* name : {"fp16", "bf16"}) {
    const Result result = diagnose(Simulator(Interpreter(), &format_named(name)), 0);
    EXPECT_EQ(result.verdict(), "match");
    EXPECT_EQ(result.precision, name);
  }
}

}  // namespace
}  // namespace layerdiff
