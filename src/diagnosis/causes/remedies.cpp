#include <map>

#include "diagnosis/causes/causes.h"

namespace layerdiff {

std::optional<std::string> remedy_for_cause(const std::string& id) {
  static const std::map<std::string, std::string> kRemedies{
      {"overflow", "keep this layer and those that read it in fp32, or scale its input down"},
      {"underflow", "keep this layer in fp32, or raise the constant to at least 1e-4"},
      {"accumulation", "make the target accumulate in fp32, or keep this layer in fp32"},
      {"low_precision",
       "turn off the target's reduced precision, or state it with --precision if it is meant"},
      {"cancellation",
       "subtract the mean before this layer, or use a kernel that takes two passes"},
      {"clipping", "widen the range: calibrate on inputs like these, or remove the limit"},
      {"coarse_scale",
       "give this tensor 16 bits or keep it in float, or narrow its range (per-channel scales, a "
       "smaller mask constant)"},
      {"saturation",
       "use a wider integer type; for x86 without VNNI, quantise with reduce_range or uint8 "
       "weights; for QNN, quantise the second operand symmetrically"},
      {"wrap",
       "keep the values within the integer's range, for example with a Clip before this layer"},
      {"rounding",
       "make the target round as the model says, or keep this layer in higher precision"},
      {"padding", "pad with a separate Pad node, and give this layer no padding and no ceil_mode"},
      {"shift", "check this layer's padding and offsets on the target"},
      {"resize_coordinates", "export the Resize with a coordinate mode that the target supports"},
      {"axis",
       "transpose so that this layer works on the last axis, and state that axis as a positive "
       "number"},
      {"layout", "check which layout the target expects here, and transpose to it"},
      {"channel_order", "check which channel order the target expects here"},
      {"transposed_operand",
       "store this operand so that it needs no transposing, and check the converter"},
      {"missing_bias", "add the bias with a separate Add, and check the converter"},
      {"missing_operand", "check that both operands reach this layer on the target"},
      {"missing_activation",
       "keep the activation as a layer of its own, or give its quantiser a range that starts at "
       "zero"},
      {"gain", "check this layer's scale, alpha and quantisation scales on the target"},
      {"zero_point", "check this layer's zero points and their sign on the target"},
      {"epsilon", "check that the converter keeps this layer's epsilon"},
      {"approximation",
       "turn off the target's fast approximations, or rewrite the formula so that it needs no "
       "small values of this one"},
      {"scale", "prepare the input for the target as it is prepared for the model"},
  };
  const auto found = kRemedies.find(id);
  if (found == kRemedies.end()) return std::nullopt;
  return found->second;
}

}  // namespace layerdiff
