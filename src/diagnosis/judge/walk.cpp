#include "diagnosis/judge/walk.h"

#include <algorithm>
#include <cmath>

#include "comparators/statistics.h"
#include "diagnosis/align/layout_finder.h"
#include "diagnosis/judge/inheritance.h"
#include "tensor/blocks.h"

namespace layerdiff {
namespace {

/// Most layers are one correctly rounded operation, whose fp32 result a target gives bit for bit.
/// Such a layer needs no allowance, which would cost several times its value.
std::optional<Judgement> reproduced_exactly(const Replayer& replayer, const Layer& layer) {
  static const NameSet kOps{"Add",     "Sub",       "Mul",     "Div",    "Relu", "Clip",
                            "MaxPool", "Transpose", "Reshape", "Concat", "Slice"};
  constexpr int64_t kWorthTrying = 4096;  // Chosen: the allowance of fewer elements costs little.
  if (replayer.arithmetic.formats.storage != nullptr || layer.nodes.size() > 1 ||
      !kOps.contains(replayer.graph.node(layer.nodes[0]).op))
    return std::nullopt;
  const Tensor actual = replayer.actual(layer);
  if (actual.type() != DType::float32 || actual.size() < kWorthTrying) return std::nullopt;
  const Value expected = replayer.replay(layer, {});
  const Statistics s = compare(expected.data, actual);
  if (expected.type != DType::float32 || s.shapes_differ || s.different > 0 || s.finite < s.count)
    return std::nullopt;
  return Judgement{.excess = {.allowance = format_of(DType::float32).unit}, .expected = expected};
}

/// The HTP's fp16 goes on to twice the largest number, but its kernels cannot all read those.
/// Negative ones are masks, which they do take.
bool reads_beyond_fp16(const Replayer& replayer, const Layer& layer) {
  constexpr double kEndOfExtendedFp16 = 0x1p17;
  const Format& half = format_of(DType::float16);
  return std::ranges::any_of(layer.inputs, [&](const std::string& name) {
    const Value x = replayer.input(layer, name, {});
    if (!is_float(x.type) || replayer.arithmetic.formats.of(x.type).type != half.type) return false;
    const double most = largest_finite(
        transform(DType::float32, [](double v) { return std::max(v, 0.0); }, x.data));
    return most > half.largest && most < kEndOfExtendedFp16;
  });
}

/// Notes on a tap what its consumers' replays need to know.
void remember(Taps::Tap& tap, const Judgement& judgement, const Tensor& actual) {
  if (!judgement.expected) {
    if (actual.type() == DType::float64) tap.declared = DType::float32;
    return;
  }
  tap.declared = judgement.expected.type;
  tap.exact = judgement.excess.exact;
  if (judgement.excess.overflows > 0 && judgement.expected.shape() == actual.shape()) {
    const auto finite = [](double t, double y) { return std::isinf(t) ? y : t; };
    tap.unrounded = transform(DType::float32, finite, actual, judgement.expected.data);
  }
}

}  // namespace

void walk(Replayer& replayer, const std::vector<Layer>& layers, Origin origin,
          const std::function<void(const Step&)>& visit) {
  LayoutFinder layouts(replayer, layers);
  Inheritance inheritance(replayer.graph);
  NameSet inputs_read;
  for (size_t index = 0; index < layers.size(); ++index) {
    const Layer& layer = layers[index];
    Judgement judgement;
    std::vector<InputFault> input_faults;
    try {
      if (const auto same = reproduced_exactly(replayer, layer)) {
        judgement = *same;
      } else {
        const Value expected = replayer.replay_next(layer);
        if (origin == Origin::dump) layouts.align(index, expected);
        judgement = judge_layer(replayer, layer, expected, replayer.actual(layer));
      }
      // If the first reader of an input fails, the dump may come from another form of that input.
      for (const std::string& name : layer.inputs) {
        const bool first_reader = replayer.graph.is_input(name) && inputs_read.insert(name).second;
        if (origin != Origin::dump || !first_reader || judgement.status != Status::defect) continue;
        if (const auto fault = explain_by_input(replayer, layer, name)) {
          input_faults.push_back(*fault);
          replayer.taps.set_input(name, fault->seen);
          judgement = judge_layer(replayer, layer, replayer.replay(layer, replayer.arithmetic),
                                  replayer.actual(layer));
        }
      }
      if (judgement.status == Status::defect && reads_beyond_fp16(replayer, layer)) {
        judgement.status = Status::unchecked;
        judgement.note = "it reads numbers that are too large for fp16";
      }
    } catch (const Unsupported& reason) {
      judgement = {.status = Status::unchecked, .note = reason.what()};
    }
    const Tensor actual = replayer.actual(layer);
    remember(replayer.taps[layer.tensor], judgement, actual);
    visit({layer, inheritance.review(layer, actual, judgement), actual, input_faults});
  }
}

}  // namespace layerdiff
