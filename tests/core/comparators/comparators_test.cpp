#include <gtest/gtest.h>

#include "comparators/metrics.h"
#include "comparators/threshold.h"
#include "support/noise.h"
#include "tensor/format.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

TEST(Metrics, OnAThreeFourFiveTriangle) {
  const Statistics s = compare(Tensor::list({3, 4}), Tensor::list({3, 0}));
  EXPECT_DOUBLE_EQ(cosine(s), 0.6);
  EXPECT_DOUBLE_EQ(mse(s), 8);
  EXPECT_DOUBLE_EQ(mean_abs(s), 2);
  EXPECT_DOUBLE_EQ(relative_l2(s), 0.8);
  EXPECT_EQ(s.worst.index, Ints{1});
}

TEST(Statistics, HoldSquaresThatNoDoubleDoes) {
  for (const double size : {1e-300, 1e-200, 1e-126, 1e145, 1e200, 1e300}) {
    const Statistics s = compare(Tensor::of(DType::float64, {3}, {3 * size, 0, 4 * size}),
                                 Tensor::of(DType::float64, {3}, {3 * size, 0, 0}));
    EXPECT_DOUBLE_EQ(relative_l2(s), 0.8) << size;
    EXPECT_DOUBLE_EQ(cosine(s), 0.6) << size;
    // So the same is true where a long double is only a double.
    EXPECT_TRUE(std::isnormal(static_cast<double>(s.reference_squares.digits))) << size;
  }
}

TEST(Statistics, MergeAsIfLaidEndToEnd) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    const int64_t n = 1 + 997 * seed;
    const std::vector<Tensor> ours{noise({n}, seed), noise({77}, seed + 100)};
    const std::vector<Tensor> theirs{noise({n}, seed + 200), noise({77}, seed + 300)};
    Statistics merged = compare(ours[0], theirs[0]);
    merged.merge(compare(ours[1], theirs[1]));
    const Statistics whole = compare(concatenated(ours, 0), concatenated(theirs, 0));
    EXPECT_NEAR(cosine(merged), cosine(whole), 1e-14);
    EXPECT_NEAR(mse(merged), mse(whole), 1e-13);
    EXPECT_EQ(max_abs(merged), max_abs(whole));
  }
}

TEST(Threshold, TakesAnAddedComparatorButNeverPassesANaN) {
  Comparators comparators;
  comparators.add(
      {"first", false, {}, [](const Tensor& a, const Tensor& b) { return b.at(0) - a.at(0); }});
  const auto meets = [&](double first, double second) {
    const Comparison c = comparators.compare(Tensor::of(DType::float32, {2}, {0, 0}),
                                             Tensor::of(DType::float32, {2}, {first, second}));
    return Threshold("first <= 1", comparators).met_by(c, comparators);
  };
  EXPECT_TRUE(meets(1, 5));
  EXPECT_FALSE(meets(2, 0));
  EXPECT_FALSE(meets(0, kNaN));
}

TEST(Rank, PutsTheWorstFirst) {
  EXPECT_EQ(rank({0.5, kNaN, 1, 0.5}, true), (std::vector<size_t>{1, 0, 3, 2}));
}

}  // namespace
}  // namespace layerdiff
