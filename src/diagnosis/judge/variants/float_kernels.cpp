// Float kernels that take a cheaper or a fused way to the same result.

#include <algorithm>

#include "diagnosis/judge/variants/variants.h"

namespace layerdiff {
namespace {

bool reads_overflowed_tap(const Attempt& attempt, const std::string& name) {
  return !attempt.replayer.graph.is_input(name) && attempt.replayer.taps[name].unrounded;
}

bool has_overflowed_input(const Attempt& attempt) {
  return std::ranges::any_of(attempt.layer.inputs,
                             [&](const auto& name) { return reads_overflowed_tap(attempt, name); });
}

/// ONNX Runtime can show Inf in an fp16 tap while it passes finite fp32 to the consumer.
std::optional<Fit> with_unrounded_inputs(const Attempt& attempt) {
  Alteration alteration;
  for (const std::string& name : attempt.layer.inputs) {
    if (!reads_overflowed_tap(attempt, name)) continue;
    const Taps::Tap& tap = attempt.replayer.taps[name];
    alteration.values[name] =
        attempt.plain.tapped(tap.unrounded, tap.declared.value_or(DType::float32));
  }
  return attempt.fit(attempt.plain, alteration);
}

template <bool Tolerances::* kTolerance>
std::optional<Fit> tolerating(const Attempt& attempt) {
  Arithmetic how = attempt.plain;
  how.tolerances.*kTolerance = true;
  return attempt.fit(how);
}

Arithmetic in_float32(Arithmetic how) {
  how.formats.storage = &format_of(DType::float32);
  return how;
}

/// ONNX itself gives these float32 constants or statistics, whatever the tensors' type.
bool has_float32_inside(const Attempt& attempt) {
  return attempt.expected.type == DType::float64 && !attempt.narrow &&
         attempt.any_node([](const Node& node) {
           return node.op == "Gelu" || node.op.ends_with("Normalization");
         });
}

std::optional<Fit> with_float32_inside(const Attempt& attempt) {
  return attempt.fit(in_float32(attempt.plain));
}

/// Winograd's allowance is wide, so the error must also look like noise.
bool is_float_noise(const Attempt& attempt) {
  return !attempt.expected.step && attempt.is_noise_like({.spread = kSpreadOfNoise});
}

bool ends_in_product(const Attempt& attempt) {
  return attempt.replayer.graph.node(attempt.layer.nodes.back()).op == "Mul";
}

/// The layer with all that a fusion could swallow, if it multiplies by an activation's result.
std::optional<Layer> gated_activation(const Graph& graph, const Layer& layer, NameSet cuts) {
  static const NameSet kGates{"Erf", "Tanh", "Sigmoid"};
  static const NameSet kArithmetic{"Add", "Sub", "Mul", "Div", "Pow"};
  constexpr int kLongestPattern = 10;  // Gelu's tanh form has 8 nodes.
  bool gated = false;
  Names open = graph.node(layer.nodes.back()).inputs;
  for (int swallowed = 0; !open.empty() && swallowed < kLongestPattern;) {
    const std::string name = open.front();
    open.erase(open.begin());
    const auto producer = graph.producer(name);
    if (!producer || graph.consumers(name).size() > 1) continue;
    const Node& node = graph.node(*producer);
    if (!kGates.contains(node.op) && !kArithmetic.contains(node.op)) continue;
    gated |= kGates.contains(node.op);
    cuts.erase(name);
    ++swallowed;
    open.insert(open.end(), node.inputs.begin(), node.inputs.end());
  }
  return gated ? std::optional(layer_above(graph, layer.tensor, cuts)) : std::nullopt;
}

/// A runtime can fuse Gelu or SiLU although its parts are tapped. The taps then come from a
/// second copy of those parts, whose approximation differs from the fused kernel's.
std::optional<Fit> as_fused_gate(const Attempt& attempt) {
  const Replayer& replayer = attempt.replayer;
  const auto whole = gated_activation(replayer.graph, attempt.layer, replayer.taps.tensors());
  if (!whole) return std::nullopt;
  try {
    const Value expected = replayer.replay(*whole, in_float32(attempt.plain));
    const Excess excess = excess_of(expected, attempt.actual, attempt.plain);
    if (!excess.passes() || excess.unjudged != attempt.excess.unjudged) return std::nullopt;
    return Fit{excess};
  } catch (const Unsupported&) {
    return std::nullopt;
  }
}

}  // namespace

Variants float_kernel_variants() {
  return {
      {"unrounded_input", "reads its input before it overflowed", has_overflowed_input,
       with_unrounded_inputs},
      {"flushed_subnormals", "subnormals flushed to zero", is_narrow,
       tolerating<&Tolerances::flushed_subnormals>},
      {"one_pass_variance", "one-pass variance", always,
       tolerating<&Tolerances::one_pass_variance>},
      {"float32_inside", "float32 inside the kernel", has_float32_inside, with_float32_inside},
      {"winograd", "Winograd convolution", is_float_noise, tolerating<&Tolerances::winograd>},
      {"fused_gate", "a fused activation that does not read its tapped parts", ends_in_product,
       as_fused_gate},
  };
}

}  // namespace layerdiff
