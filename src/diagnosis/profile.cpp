#include "diagnosis/profile.h"

#include <algorithm>

#include "tensor/error.h"

namespace layerdiff {
namespace {

using Ids = std::set<std::string_view>;

Ids joined(std::initializer_list<Ids> groups) {
  Ids all;
  for (const Ids& group : groups) all.insert(group.begin(), group.end());
  return all;
}

std::vector<Profile> make_profiles() {
  // These follow from the number format or from ONNX itself, whoever wrote the kernel.
  const Ids any{"rounded_scale", "empty_range",    "undefined_cast",   "float32_inside",
                "coherent_sums", "second_copy",    "clamped_constant", "node_overflow",
                "step_overflow", "node_underflow", "step_underflow",   "sum_overflow"};
  // Every optimising runtime that we have measured uses these.
  const Ids optimised{"single_steps", "fixed_point_multiplier", "skipped_quantisers",
                      "unquantised_input", "one_pass_variance"};
  // LiteRT's built-in kernels, which also run what XNNPACK leaves.
  const Ids litert{"dynamic_codes", "interpolated_table"};
  // Measured on Qualcomm's emulator. Its tables are about as exact as fp16, it adds a
  // normalisation's bias in whole steps, and its Softmax works in steps of 1/256.
  constexpr FixedPoint kHtp{.steps_of_bias = 0.5,
                            .steps_of_softmax = 0.25,
                            .table_unit = 0x1p-10,
                            .dequantises_in_fp16 = true};
  // LiteRT's kernels for 16-bit codes have a multiplier of 15 bits, and interpolate in tables.
  constexpr FixedPoint kLiteRt{.table_unit = 0x1p-10, .rounds_twice = true};
  return {
      {"unknown", joined({any, optimised, {"flushed_subnormals", "fp16_sums", "winograd"}})},
      {"plain", any},
      // Its fp16 kernels for Arm accumulate in fp16.
      {"onnxruntime",
       joined({any,
               optimised,
               {"unrounded_input", "int8_inputs", "fp16_sums", "whole_softmax_scale"}})},
      {"openvino",
       joined({any, optimised, {"int8_inputs", "flushed_subnormals", "fp16_sums", "no_float64"}})},
      {"xnnpack", joined({any, optimised, {"flushed_subnormals", "fp16_sums", "scales_by_row"}})},
      {"htp",
       joined({any,
               optimised,
               {"flushed_subnormals", "fp16_sums", "symmetric_weights", "two_signed_bytes",
                "whole_softmax_divisor", "extended_overflow"}}),
       kHtp, true},
      {"litert", joined({any, optimised, litert}), kLiteRt},
      {"litert_xnnpack",
       joined({any, optimised, litert, {"short_multiplier", "flushed_subnormals", "fp16_sums"}}),
       kLiteRt},
      {"litert_gpu", joined({any, optimised, {"flushed_subnormals", "fp16_sums", "false_tap"}})},
  };
}

}  // namespace

const std::vector<Profile>& all_profiles() {
  static const std::vector<Profile> kAll = make_profiles();
  return kAll;
}

const Profile& unknown_profile() { return all_profiles().front(); }

const Profile& profile_named(const std::string& name) {
  if (name.empty()) return unknown_profile();
  const auto found = std::ranges::find(all_profiles(), name, &Profile::name);
  const std::string names = list_of(all_profiles(), ", ", &Profile::name);
  require(found != all_profiles().end(), "there is no profile '", name, "': use one of ", names);
  return *found;
}

}  // namespace layerdiff
