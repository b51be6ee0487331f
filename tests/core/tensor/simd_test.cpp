#include "tensor/simd.h"

#include <gtest/gtest.h>

#include <atomic>

#include "comparators/statistics.h"
#include "diagnosis/measure/excess.h"
#include "support/targets.h"
#include "tensor/extremes_simd.h"

#ifndef _WIN32
#include <sys/wait.h>
#include <unistd.h>
#endif

namespace layerdiff {
namespace {

/// Every number that the loops over elements give for a few operators.
std::vector<long double> numbers_with(InstructionSet widest, int64_t size) {
  limit_instruction_set(widest);
  const Arithmetic how{.track = true, .formats = {.storage = &format_of(DType::float16)}};
  const Values operands{how.tapped(noise({size}, 1), DType::float32),
                        how.stored(noise({size}, 2), DType::float32)};
  std::vector<long double> numbers;
  for (const char* op : {"Add", "Div", "Max", "PRelu"}) {
    const Value y = Interpreter().run(node("y", op, {"a", "b"}), operands, how).front();
    const Tensor rounded = how.rounded(y).data;
    const Statistics s = compare(y.data, rounded);
    const Excess excess = excess_of(y, rounded, how);
    numbers.insert(numbers.end(),
                   {s.reference_squares, s.products, s.error_squares, s.error_sum, excess.norm,
                    excess.peak, excess.allowance, largest_finite(y.allowance)});
  }
  limit_instruction_set(InstructionSet::avx512);
  return numbers;
}

TEST(Simd, ResultsDoNotDependOnTheWidth) {
  for (const int64_t size : {1, 7, 8, 9, 513, 5001}) {
    const std::vector<long double> narrow = numbers_with(InstructionSet::portable, size);
    EXPECT_EQ(numbers_with(InstructionSet::avx2, size), narrow);
    EXPECT_EQ(numbers_with(InstructionSet::avx512, size), narrow);
  }
}

TEST(Simd, HighwayUsesTheVectorsOfTheCpu) {
  const InstructionSet set = instruction_set();
  const std::string target = highway_target();
  RecordProperty("highway_target", target);
  EXPECT_EQ(target == "AVX2", set == InstructionSet::avx2) << target;
  EXPECT_EQ(target.starts_with("AVX3"), set == InstructionSet::avx512) << target;
#ifdef __aarch64__
  EXPECT_TRUE(target.starts_with("NEON")) << target;
#endif
}

TEST(Simd, ExtremesSeeEveryElement) {
  constexpr int64_t kSize = 37;
  for (const DType type : {DType::float32, DType::float64, DType::float16}) {
    for (int64_t at = 0; at < kSize; ++at) {
      std::vector<double> values(kSize, 1);
      values[at] = -3;
      EXPECT_TRUE(all_finite(Tensor::of(type, {kSize}, values)));
      values[(at + 1) % kSize] = at % 2 == 0 ? kNaN : -kInfinity;
      EXPECT_FALSE(all_finite(Tensor::of(type, {kSize}, values)));
      EXPECT_EQ(largest_finite(Tensor::of(type, {kSize}, values)), 3);
    }
  }
}

constexpr int64_t kCostly = 1 << 24;

int64_t nested_sum() {
  std::atomic<int64_t> sum = 0;
  parallel_for(10, kCostly, [&](int64_t i) {
    parallel_for(10, kCostly, [&](int64_t j) { sum += 10 * i + j; });
  });
  return sum;
}

TEST(Threads, RunEachTaskOnceAndPassOnAFailure) {
  for (int round = 0; round < 200; ++round) {
    ASSERT_EQ(nested_sum(), 99 * 100 / 2);
    EXPECT_THROW(parallel_for(8, kCostly, [&](int64_t i) { require(i != round % 8, "no"); }),
                 InputError);
  }
}

#ifndef _WIN32
TEST(Threads, WorkAfterAFork) {
  ASSERT_EQ(nested_sum(), 99 * 100 / 2);
  const pid_t child = fork();
  if (child == 0) _exit(nested_sum() == 99 * 100 / 2 ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}
#endif

}  // namespace
}  // namespace layerdiff
