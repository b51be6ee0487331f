#include "diagnosis/align/align.h"

#include <gtest/gtest.h>

#include "diagnosis/align/anchors.h"
#include "diagnosis/align/coding.h"
#include "diagnosis/align/layouts.h"
#include "diagnosis/align/names.h"
#include "support/targets.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

AlignedSample align_chain(const TensorMap& recorded, const Options& options = {},
                          const Precision& known = {}) {
  return align(Job(chain(), Interpreter(), options), dump_of(some_inputs(), recorded), known);
}

TensorMap healthy() { return Planted().all_tensors(*chain(), some_inputs()); }

TensorMap rounded_to(const char* format, TensorMap tensors) {
  for (auto& [name, tensor] : tensors)
    tensor = tensor.as(format_named(format).type).as(DType::float32);
  return tensors;
}

TEST(Names, ArePairedExactlyOrAsSanitisedAndNeverGuessed) {
  const NameMatch match =
      match_names({"/conv/out", "a.b", "a/b", "same"}, {"_conv_out", "a_b", "same", "sam"}, {});
  EXPECT_EQ(match.recorded_by_name, (NameMap{{"/conv/out", "_conv_out"}, {"same", "same"}}));
  EXPECT_EQ(match.unaligned.size(), 2U);
  EXPECT_TRUE(match.unaligned.contains("a_b"));
  EXPECT_THROW(match_names({"a"}, {"b"}, {{"b", "c"}}), InputError);
}

TEST(Align, FollowsTheUsersMapAndListsTheRest) {
  const AlignedSample found = align_chain({{"squashed", healthy().at("b")}, {"other", scalar(1)}},
                                          {.map = {{"squashed", "b"}}});
  EXPECT_EQ(found.taps.tensors(), NameSet{"b"});
  EXPECT_TRUE(identical(found.taps.read("b", 0), healthy().at("b")));
  EXPECT_TRUE(found.unaligned.contains("other"));
  EXPECT_THROW(align_chain({{"other", scalar(1)}}), InputError);
}

TEST(Align, ReadsTheFormatFromTheValues) {
  EXPECT_EQ(align_chain(healthy()).precision.name, "fp32");
  for (const char* format : {"fp16", "bf16"}) {
    const Precision found = align_chain(rounded_to(format, healthy())).precision;
    EXPECT_EQ(found.name, format);
    EXPECT_EQ(found.source, "values");
    EXPECT_EQ(found.formats.storage, &format_named(format));
  }
}

TEST(Align, AStatedOrSettledFormatStands) {
  const TensorMap half = rounded_to("fp16", healthy());
  const Precision stated =
      align_chain(half, {.precision = "fp32", .budget = "cosine >= 0.9"}).precision;
  EXPECT_EQ(stated.name, "fp32");
  EXPECT_EQ(stated.source, "stated");
  EXPECT_EQ(stated.budget, "cosine>=0.9");
  EXPECT_EQ(align_chain(half, {}, align_chain(healthy()).precision).precision.name, "fp32");
  EXPECT_THROW(initial_precision({.precision = "fp17"}), InputError);
}

TEST(Align, ValuesThatLieOnEveryGridSettleNothing) {
  const Job job(graph_of({node("y", "Neg", {"x"})}), Interpreter(), {});
  EXPECT_FALSE(align(job, dump_of({{"x", scalar(2)}}, {{"y", scalar(-2)}}), {}).precision.settled);
}

TEST(Align, CodesWithoutAnEncodingAreLeftOut) {
  TensorMap recorded = healthy();
  recorded["b"] = Tensor::zeros(DType::uint8, {300});
  const AlignedSample found = align_chain(recorded);
  EXPECT_EQ(found.taps.tensors(), (NameSet{"a", "y"}));
  EXPECT_TRUE(found.unaligned.contains("b"));
}

TEST(Align, ARecordedInputOfAnotherScaleIsAFaultAndReplacesTheGivenOne) {
  TensorMap recorded = healthy();
  recorded["x"] = some_inputs().at("x");
  EXPECT_TRUE(align_chain(recorded).input_faults.empty());
  recorded["x"] = scaled(recorded["x"], 255);
  const AlignedSample found = align_chain(recorded);
  ASSERT_EQ(found.input_faults.size(), 1U);
  EXPECT_EQ(found.input_faults[0].cause, "scale");
  EXPECT_TRUE(identical(found.taps.inputs().at("x"), recorded["x"]));
}

TEST(Layouts, ValuesDecideWhereEqualExtentsCannot) {
  const Tensor wanted = noise({1, 4, 4, 4}, 1);
  const Tensor channel_last = transposed(wanted, {0, 2, 3, 1});
  EXPECT_EQ(possible_layouts(wanted.shape(), wanted.shape()).size(), 6U);
  const auto layout = closest_layout(channel_last, wanted);
  ASSERT_TRUE(layout);
  EXPECT_TRUE(is_channel_last(*layout));
  EXPECT_TRUE(identical(layout->apply(channel_last), wanted));
  EXPECT_FALSE(closest_layout(noise({5}, 1), wanted));
}

TEST(Anchors, ATensorIsPairedWithItsCodes) {
  const GraphPtr target =
      graph_of({node("a", "Neg", {"x"}), node("codes", "QuantizeLinear", {"a", "s", "z"}),
                node("real", "DequantizeLinear", {"codes", "s", "z"}), node("y", "Exp", {"real"})},
               {{"s", scalar(0.5)}, {"z", scalar(10, DType::uint8)}});
  const Anchors anchors = find_anchors(*chain(), *target, {"codes", "y"}, {});
  EXPECT_EQ(anchors.at("a").forms, (Names{"a", "codes", "real"}));
  EXPECT_EQ(anchors.at("a").tap, "codes");
  EXPECT_FALSE(anchors.contains("b"));
  EXPECT_EQ(
      Coding(*target, "codes").real(Arithmetic().exact(scalar(14, DType::uint8)), {}).data.at(0),
      2);
  EXPECT_FALSE(Coding(*target, "y"));
}

}  // namespace
}  // namespace layerdiff
