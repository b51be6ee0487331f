#include <map>

#include "diagnosis/causes/causes.h"

namespace layerdiff {

std::optional<std::string> remedy_for_cause(const std::string& id) {
  static const std::map<std::string, std::string> kRemedies{
      {"overflow", "keep this layer and those that read it in fp32, or scale its input down"},
      {"underflow", "keep this layer in fp32, or scale its input up"},
      {"accumulation", "make the target accumulate in fp32, or keep this layer in fp32"},
      {"low_precision",
       "turn off the target's reduced precision, or state it with --precision if it is meant"},
      {"cancellation",
       "subtract the mean before this layer, or use a kernel that takes two passes"},
      {"clipping", "widen the range: calibrate on inputs like these, or remove the limit"},
      {"coarse_scale", "keep this layer in float"},
      {"saturation", "cast the operands to a wider integer type, or keep the result within range"},
      {"dropped_nan", "keep NaN from reaching this layer, or test for it with IsNaN before it"},
      {"infinite_input", "use a large finite number in place of the infinity"},
      {kClampedByConverter,
       "raise the converter's limit for constants, or leave this layer in fp32"},
      {kInfiniteConstant, "use a smaller constant, such as -10000 for a mask"},
      {kIgnoredAttribute,
       "write the layer so that it needs only the default, with other nodes for the rest"},
      {"wrap",
       "keep the values within the integer's range, for example with a Clip before this layer"},
      {"rounding",
       "make the target round as the model says, or round with nodes of your own before this "
       "layer"},
      {"padding", "pad with a separate Pad node, and give this layer no padding and no ceil_mode"},
      {"shift", "check this layer's padding and offsets on the target"},
      {"resize_coordinates", "export the Resize with a coordinate mode that the target supports"},
      {"axis", "transpose and reshape around this layer, so that it works on the rows of a matrix"},
      {"layout", "check which layout the target expects here, and transpose to it"},
      {"channel_order", "check which channel order the target expects here"},
      {"transposed_operand",
       "check the order in which the target expects this layer's operands to be stored"},
      {"missing_bias", "add the bias with a separate Add, and check the converter"},
      {"missing_operand", "check that both operands reach this layer on the target"},
      {"missing_activation", "write the activation with other operators, and check the converter"},
      {"gain", "check this layer's scale, alpha and quantisation scales on the target"},
      {"zero_point", "check this layer's zero points and their sign on the target"},
      {"epsilon", "check that the converter keeps this layer's epsilon"},
      {"approximation",
       "turn off the target's fast approximations, or rewrite the formula so that it needs no "
       "small values of this one"},
      {"length",
       "keep the layers above this one in float, or compare what does not depend on the length"},
      {"scale", "prepare the input for the target as it is prepared for the model"},
  };
  const auto found = kRemedies.find(id);
  if (found == kRemedies.end()) return std::nullopt;
  return found->second;
}

}  // namespace layerdiff
