#include <gtest/gtest.h>

#include "diagnosis/align/align.h"
#include "diagnosis/result/checkpoint.h"
#include "diagnosis/result/json.h"
#include "diagnosis/result/nesting.h"
#include "diagnosis/result/sample_result.h"
#include "support/targets.h"

namespace layerdiff {
namespace {

Place place(const std::string& name, size_t order) {
  return {.name = name, .tensor = name, .nodes = {name}, .order = order};
}

Result one_sample(const std::vector<Finding>& findings) {
  return {.samples = 1, .findings = findings};
}

TEST(Result, AMatchNeedsASampleAndNothingLeftOpen) {
  EXPECT_EQ(Result().verdict(), "inconclusive");
  EXPECT_EQ(one_sample({}).verdict(), "match");
  EXPECT_EQ(one_sample({{}}).verdict(), "divergent");
  EXPECT_EQ((Result{.samples = 1, .outputs = {{.within_budget = false}}}.verdict()), "divergent");
  EXPECT_EQ((Result{.samples = 1, .doubts = {"it fell back"}}.verdict()), "inconclusive");
  EXPECT_EQ((Result{.samples = 1, .layers = {{.status = Status::unchecked}}}.verdict()),
            "inconclusive");
  EXPECT_EQ(
      (Result{.samples = 1, .layers = {{.status = Status::unchecked, .ignored = true}}}.verdict()),
      "match");
}

TEST(Result, KeepsTheFirstOfTheStrongestFindingsOfEachLayerInGraphOrder) {
  Result result = one_sample({{place("b", 2), FindingKind::precision}});
  result.merge(one_sample({{place("b", 2), FindingKind::defect}}));
  result.merge(
      one_sample({{place("a", 1), FindingKind::threshold}, {place("b", 2), FindingKind::defect}}));
  ASSERT_EQ(result.findings.size(), 2U);
  EXPECT_EQ(result.findings[0].place.name, "a");
  EXPECT_EQ(result.findings[0].sample, 2);
  EXPECT_EQ(result.findings[1].kind, FindingKind::defect);
  EXPECT_EQ(result.findings[1].sample, 1);
}

TEST(Result, AnOutputThatTheTargetDidNotGiveIsAnUncheckedLayer) {
  const Job job(chain(), Interpreter(), {});
  const Sample sample = dump_of(some_inputs(), {{"a", scaled(some_inputs().at("x"), -1)}});
  const AlignedSample aligned = align(job, sample, {});
  const Result result = result_of(job, sample, aligned, judge(job, sample, aligned), {});
  ASSERT_EQ(result.layers.size(), 2U);
  EXPECT_EQ(result.layers[1].place.nodes, (Names{"b", "y"}));
  EXPECT_EQ(result.verdict(), "inconclusive");
}

TEST(Result, AFindingInsideALoopReplacesThatOfTheLoop) {
  Result outer{.samples = 1,
               .layers = {{place("loop", 3), Status::defect}},
               .findings = {{.place = place("loop", 3), .impact = 0.5}}};
  add_inner_result(
      outer, "loop",
      one_sample({{place("loop[iteration 1]/add", 4)}, {place("loop[iteration 2]/add", 8)}}),
      std::nullopt);
  ASSERT_EQ(outer.findings.size(), 1U);
  EXPECT_EQ(outer.findings[0].place.name, "loop[iteration 1]/add");
  EXPECT_EQ(outer.findings[0].impact, 0.5);
  EXPECT_EQ(outer.findings[0].sample, 0);
  EXPECT_EQ(outer.layers[0].status, Status::inherited);
}

TEST(Checkpoint, KeepsEveryKindOfFindingAndThePrecision) {
  State state{
      .precision = {.settled = true, .name = "fp16", .formats = {.storage = &format_named("fp16")}},
      .worst_searched = 0.25};
  for (const FindingKind kind : {FindingKind::threshold, FindingKind::precision,
                                 FindingKind::conversion, FindingKind::defect, FindingKind::input})
    state.result.findings.push_back({place(name_of(kind), 1), kind});
  const State again = state_from_bytes(to_bytes(state));
  EXPECT_EQ(to_json(again.result), to_json(state.result));
  EXPECT_EQ(again.precision.formats.storage, &format_named("fp16"));
  EXPECT_EQ(again.worst_searched, 0.25);
  EXPECT_THROW(state_from_bytes("damaged"), InputError);
}

TEST(Checkpoint, WhatAWorkerWasToldIsNotNews) {
  State worker = briefing_of({.result = one_sample({{place("a", 1)}})});
  worker.add(one_sample({{place("a", 1)}, {place("b", 2)}}), std::nullopt);
  const Result news = news_of(worker).result;
  ASSERT_EQ(news.findings.size(), 1U);
  EXPECT_EQ(news.findings[0].place.name, "b");
  EXPECT_EQ(news.samples, 1);
}

TEST(Json, SpellsWhatIsNotFiniteAsText) {
  const std::string json = to_json(one_sample({{.impact = 0}}));
  EXPECT_NE(json.find(R"("sqnr_db":"Infinity")"), std::string::npos) << json;
}

}  // namespace
}  // namespace layerdiff
