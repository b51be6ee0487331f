// Float kernels that take a cheaper or a fused way to the same result.

#include <algorithm>

#include "diagnosis/judge/variants/second_copy.h"
#include "diagnosis/judge/variants/variants.h"
#include "tensor/blocks.h"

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

/// In an fp16 without an infinity, the layer's inner results stop at twice the largest number.
std::optional<Fit> with_extended_overflow(const Attempt& attempt) {
  constexpr size_t kMostOverflows = 4;  // Chosen: each takes a replay.
  const double limit = 2 * format_of(DType::float16).largest;
  const Graph& graph = attempt.replayer.graph;
  const auto stop = [=](double x) { return std::clamp(x, -limit, limit); };
  const auto sure = [=](double x, double allowance) { return std::abs(x) > limit ? 0 : allowance; };
  Alteration stopped;
  while (stopped.values.size() < kMostOverflows) {
    Alteration watching = stopped;
    const size_t before = stopped.values.size();
    watching.observe = [&](size_t id, const Values& /*inputs*/, const Values& outputs) {
      Value y = outputs.front();
      if (stopped.values.size() > before || !y || !is_float(y.type) ||
          largest_finite(y.data) <= limit)
        return;
      if (y.allowance) y.allowance = transform(y.allowance.type(), sure, y.data, y.allowance);
      y.data = transform(y.data.type(), stop, y.data);
      stopped.values[graph.node(id).outputs[0]] = y;
    };
    (void)attempt.replayer.replay(attempt.layer, attempt.plain, watching);
    if (stopped.values.size() == before) break;
  }
  return stopped.values.empty() ? std::nullopt : attempt.fit(attempt.plain, stopped);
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

bool touches_float64(const Attempt& attempt) {
  const auto is_float64 = [&](const std::string& name) {
    return attempt.replayer.input(attempt.layer, name, {}).type == DType::float64;
  };
  return !attempt.narrow && (attempt.expected.type == DType::float64 ||
                             std::ranges::any_of(attempt.layer.inputs, is_float64));
}

bool add_float32(const Subject& subject, Arithmetic& how) {
  if (how.formats.of(subject.expected.type).type != DType::float64) return false;
  how = in_float32(how);
  return true;
}

/// Winograd's allowance is wide, so the error must also look like noise.
bool is_float_noise(const Attempt& attempt) {
  return !attempt.expected.step && attempt.is_noise_like({.spread = kSpreadOfNoise});
}

/// Flushing matters to a tensor's norm only if most of it is near the subnormals.
bool add_flushing(const Subject& subject, Arithmetic& how) {
  constexpr double kNear = 1024;
  const Format& format = how.formats.of(subject.expected.type);
  if (format.type != DType::float16 ||
      largest_finite(subject.expected.data) > kNear * format.smallest_normal)
    return false;
  how.tolerances.flushed_subnormals = true;
  return true;
}

bool add_one_pass_variance(const Subject& subject, Arithmetic& how) {
  how.tolerances.one_pass_variance = subject.any_node([](const Node& node) {
    return node.op.ends_with("Normalization") && node.op != "BatchNormalization";
  });
  return how.tolerances.one_pass_variance;
}

bool add_winograd(const Subject& subject, Arithmetic& how) {
  how.tolerances.winograd = !subject.expected.step && subject.any_node([](const Node& node) {
    return node.op == "Conv" && node.get<Ints>("kernel_shape", {}) != Ints{1, 1};
  });
  return how.tolerances.winograd;
}

/// An output is what ships. And a dump with one wrong tensor is no sign of any vendor, so this is
/// not among the excuses that are suggested for an unknown target.
bool may_have_false_tap(const Attempt& attempt) {
  return !attempt.replayer.graph.is_output(attempt.layer.tensor) &&
         attempt.profile == attempt.replayer.profile;
}

}  // namespace

Variants float_kernel_variants() {
  return {
      {"unrounded_input", "reads its input before it overflowed", has_overflowed_input,
       with_unrounded_inputs},
      {"flushed_subnormals", "subnormals flushed to zero", is_narrow,
       tolerating<&Tolerances::flushed_subnormals>, Status::ok, add_flushing},
      {"one_pass_variance", "one-pass variance", always, tolerating<&Tolerances::one_pass_variance>,
       Status::ok, add_one_pass_variance},
      {"float32_inside", "float32 inside the kernel", has_float32_inside, with_float32_inside},
      {"no_float64", "float64 computed in float32", touches_float64, with_float32_inside,
       Status::ok, add_float32},
      {"winograd", "Winograd convolution", is_float_noise, tolerating<&Tolerances::winograd>,
       Status::ok, add_winograd},
      {"extended_overflow", "overflow inside the layer", is_narrow, with_extended_overflow,
       Status::overflow},
      {"second_copy", "fused with layers above it, whose taps are a second copy", always,
       as_one_kernel},
      {"false_tap", "only its tap is wrong: the layers that read it got the right values",
       may_have_false_tap, as_false_tap},
  };
}

}  // namespace layerdiff
