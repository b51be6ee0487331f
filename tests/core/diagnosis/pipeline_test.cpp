#include <gtest/gtest.h>

#include <cmath>

#include "diagnosis/diagnosis.h"
#include "runtime/simulator.h"
#include "support/targets.h"

namespace layerdiff {
namespace {

/// Computes chain() with the C library, and scales its Tanh.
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
  Diagnosis diagnosis(chain(), Interpreter(), {});
  diagnosis.add(some_inputs(seed), backend);
  return diagnosis.result();
}

TEST(Diagnosis, BlamesTheFaultyLayerAlone) {
  for (unsigned seed = 0; seed < 10; ++seed) {
    EXPECT_EQ(diagnose(Scaling(1), seed).verdict(), "match");
    const Result result = diagnose(Scaling(1.001), seed);
    ASSERT_EQ(result.findings.size(), 1U);
    EXPECT_EQ(result.findings[0].place.name, "b");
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

TEST(Diagnosis, SamplesFromElsewhereGiveTheSameResult) {
  Scaling target(1.001);
  Diagnosis serial(chain(), Interpreter(), {});
  Diagnosis shared = serial;
  for (unsigned seed = 0; seed < 3; ++seed) {
    serial.add(some_inputs(seed), target);
    Diagnosis worker(chain(), Interpreter(), {});
    worker.restore(shared.briefing());
    worker.add(some_inputs(seed), target);
    shared.merge(worker.save());
  }
  EXPECT_EQ(to_json(shared.result()), to_json(serial.result()));
}

TEST(Diagnosis, ATargetThatFailsIsInconclusive) {
  const Result result =
      diagnose(Planted([](auto&&...) -> Tensor { throw TargetError("out of memory"); }), 0);
  EXPECT_EQ(result.verdict(), "inconclusive");
  EXPECT_EQ(result.target_output, "out of memory");
}

}  // namespace
}  // namespace layerdiff
