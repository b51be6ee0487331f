#include <gtest/gtest.h>

#include "diagnosis/diagnosis.h"
#include "runtime/simulator.h"
#include "support/targets.h"

namespace layerdiff {
namespace {

using Feed = std::function<void(Diagnosis&)>;

/// The results when the time runs out at one look at the clock after another. The last had all the
/// time that it needed. Steps grow, since a cause takes hundreds of looks.
std::vector<Result> cut_everywhere(const GraphPtr& graph, const Feed& feed, Options options = {}) {
  std::vector<Result> results;
  for (int allowed = 0;; allowed += 1 + allowed / 10) {
    int looks = 0;
    options.is_out_of_time = [&] { return ++looks > allowed; };
    Diagnosis diagnosis(graph, Interpreter(), options);
    feed(diagnosis);
    results.push_back(diagnosis.result());
    if (looks <= allowed) return results;
  }
}

Feed live(Backend& backend) {
  return [&](Diagnosis& diagnosis) { diagnosis.add(some_inputs(), backend); };
}

bool says_what_was_left(const Result& result) {
  Names said = result.doubts;
  said.insert(said.end(), result.notes.begin(), result.notes.end());
  for (const Finding& finding : result.findings) said.push_back(finding.cause.text);
  return std::ranges::any_of(
      said, [](const std::string& line) { return line.find("time limit") != std::string::npos; });
}

/// Returns how many of the cut runs still blame it.
int64_t expect_only_blamed(std::vector<Result> results, const std::string& tensor) {
  EXPECT_EQ(results.back().findings.size(), 1U);
  EXPECT_FALSE(says_what_was_left(results.back()));
  results.pop_back();
  for (const Result& result : results) {
    EXPECT_NE(result.verdict(), "match");
    EXPECT_TRUE(says_what_was_left(result));
    for (const Finding& finding : result.findings) EXPECT_EQ(finding.place.tensor, tensor);
  }
  return std::ranges::count_if(results, [](const Result& r) { return !r.findings.empty(); });
}

TEST(TimeLimit, AHealthyRunThatIsCutShortIsInconclusive) {
  Planted healthy;
  std::vector<Result> results = cut_everywhere(chain(), live(healthy));
  EXPECT_EQ(results.back().verdict(), "match");
  results.pop_back();
  ASSERT_GT(results.size(), 5U);
  for (const Result& result : results) {
    EXPECT_EQ(result.verdict(), "inconclusive");
    EXPECT_TRUE(says_what_was_left(result));
  }
}

TEST(TimeLimit, AFaultThatWasSeenIsKept) {
  Planted faulty = Planted::scaling({{"b", 1.01}});
  const std::vector<Result> results = cut_everywhere(chain(), live(faulty));
  EXPECT_GT(expect_only_blamed(results, "b"), 5);
  const auto blames = [](const Result& result) { return !result.findings.empty(); };
  const auto first = std::ranges::find_if(results, blames);
  EXPECT_TRUE(std::all_of(first, results.end(), blames));
  EXPECT_EQ(first->layers.back().status, Status::unchecked);
  EXPECT_FALSE(first->findings[0].impact);
}

TEST(TimeLimit, AFusedFaultIsNeverPassed) {
  Planted fusing([](const std::string& name, const Tensor& right, const Request& request) {
    return name == "y" && !is_tapped(request, "b") ? scaled(right, 1.01) : right;
  });
  EXPECT_GT(expect_only_blamed(cut_everywhere(chain(), live(fusing)), "y"), 0);
}

TEST(TimeLimit, ADumpFromOtherInputsNeverBlamesALayer) {
  const auto dump = recording_of(Planted().all_tensors(*chain(), some_inputs(1)));
  const auto feed = [&](Diagnosis& diagnosis) {
    diagnosis.add(some_inputs(0), {.tapped = {{0, dump}}});
  };
  expect_only_blamed(cut_everywhere(chain(), feed), "x");
}

TEST(TimeLimit, AConversionFaultIsKept) {
  Planted healthy;
  const GraphPtr converted =
      graph_of({node("a", "Neg", {"x"}), node("b", "Sigmoid", {"a"}), node("y", "Exp", {"b"})});
  EXPECT_GT(
      expect_only_blamed(cut_everywhere(chain(), live(healthy), {.target_graph = converted}), "b"),
      0);
}

TEST(TimeLimit, ALossOfPrecisionIsNeverPassed) {
  const GraphPtr graph =
      graph_of({node("a", "Add", {"x", "large"}), node("y", "Sub", {"a", "large"})},
               {{"large", scalar(1024)}});
  Simulator half(Interpreter(), &format_named("fp16"), nullptr);
  EXPECT_GT(expect_only_blamed(cut_everywhere(graph, live(half), {.precision = "fp16"}), "a"), 0);
}

TEST(Announcement, ComesBeforeImpactAndCause) {
  Names events;
  Options options;
  options.progress = [&](const std::string& stage, size_t, size_t) { events.push_back(stage); };
  options.announce = [&](const Place& place, const std::string& kind) {
    events.push_back(text(kind, " at ", place.name));
  };
  Planted faulty = Planted::scaling({{"a", 1.01}});
  Diagnosis(chain(), Interpreter(), options).add(some_inputs(), faulty);
  const auto at = [&](const char* event) { return std::ranges::find(events, event); };
  EXPECT_LT(at("defect at a"), at("measuring impact"));
  EXPECT_LT(at("measuring impact"), at("finding causes"));
  EXPECT_LT(at("finding causes"), events.end());
}

TEST(Announcement, WaitsWhileTheBlameMayGoToAnInput) {
  NameSet heard;
  Options options;
  options.announce = [&](const Place& place, const std::string&) { heard.insert(place.name); };
  const auto dump = recording_of(Planted().all_tensors(*chain(), some_inputs(1)));
  Diagnosis(chain(), Interpreter(), options).add(some_inputs(0), {.tapped = {{0, dump}}});
  EXPECT_EQ(heard, NameSet{"x"});
}

}  // namespace
}  // namespace layerdiff
