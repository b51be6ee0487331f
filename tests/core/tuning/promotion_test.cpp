#include "tuning/promotion.h"

#include <gtest/gtest.h>

#include <map>
#include <set>

#include "tensor/format.h"

namespace layerdiff {
namespace {

/// The different questions that were asked. A runner remembers its answers, so only these cost a
/// run.
using Questions = std::set<std::pair<Promoted, size_t>>;

/// Errors add up, and the budget is 1.
Runner adding(const std::map<size_t, double>& errors, Questions& calls) {
  return [errors, &calls](const Promoted& promoted, size_t sample) {
    calls.emplace(promoted, sample);
    double sum = 0;
    for (const auto& [node, error] : errors) sum += promoted.contains(node) ? 0 : error;
    return Trial{sum, sum <= 1, 2 * sum <= 1};
  };
}

TEST(Promotion, FindsTheHarmfulNodesInAFewTargetRuns) {
  const std::map<size_t, double> errors{{3, kInfinity}, {500, 0.3}, {501, kInfinity}, {998, 4}};
  Questions predictions;
  Questions runs;
  EXPECT_EQ(choose_promoted(1000, 1, adding(errors, predictions), adding(errors, runs)),
            (Promoted{3, 501, 998}));
  EXPECT_LE(runs.size(), 4U);
  EXPECT_LT(predictions.size(), 100U);
}

TEST(Promotion, TheTargetHasTheLastWord) {
  Questions calls;
  EXPECT_EQ(choose_promoted(50, 1, adding({{7, 9}}, calls), adding({{7, 9}, {30, 9}}, calls)),
            (Promoted{7, 30}));
  EXPECT_EQ(choose_promoted(50, 1, adding({{7, 9}, {30, 9}}, calls), adding({{7, 9}}, calls)),
            (Promoted{7}));
  EXPECT_EQ(choose_promoted(50, 1, adding({{7, 9}}, calls), adding({{99, 9}}, calls)),
            std::nullopt);
}

TEST(Promotion, EachSampleMayNeedNodesOfItsOwnAndCostsNoSearchOnTheTarget) {
  const auto by_sample = [](Questions& calls) -> Runner {
    return [&calls](const Promoted& promoted, size_t sample) {
      return adding({{5, 9}, {100 + 300 * sample, 9}}, calls)(promoted, sample);
    };
  };
  Questions predictions;
  Questions runs;
  EXPECT_EQ(choose_promoted(1000, 3, by_sample(predictions), by_sample(runs)),
            (Promoted{5, 100, 400, 700}));
  EXPECT_LE(runs.size(), 3U * 4);
}

TEST(Promotion, RaisedNodesNeedNoMarginOnTheTarget) {
  Questions calls;
  Questions runs;
  const Runner predicted = adding({{7, 9}}, calls);
  EXPECT_EQ(choose_raised(50, 1, predicted, adding({{7, 9}, {30, 0.8}}, runs)), (Promoted{7}));
  EXPECT_EQ(runs.size(), 2U);
  EXPECT_EQ(choose_raised(50, 1, predicted, adding({{7, 9}, {30, 9}}, runs)), (Promoted{7, 30}));
}

TEST(Promotion, NodesAreRankedByTheirHarm) {
  Questions calls;
  const Runner predicted = adding({{3, 0.1}, {20, 7}, {41, 2}}, calls);
  EXPECT_EQ(most_harmful(50, 3, 0, predicted), (std::vector<size_t>{20, 41, 3}));
  EXPECT_EQ(most_harmful(5, 9, 0, predicted).size(), 5U);
}

}  // namespace
}  // namespace layerdiff
