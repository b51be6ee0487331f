#include "diagnosis/walk.h"

#include <algorithm>
#include <cmath>

#include "comparators/statistics.h"
#include "diagnosis/inputs.h"
#include "diagnosis/layouts.h"
#include "diagnosis/tapping.h"
#include "tensor/blocks.h"

namespace layerdiff {
namespace {

/// Most layers are one correctly rounded operation, whose fp32 result a target gives bit for bit.
/// Such a layer needs no allowance, which would cost several times its value.
std::optional<Inspection> reproduced_exactly(const Replayer& replayer, const Layer& layer) {
  static const NameSet kOps{"Add",     "Sub",       "Mul",     "Div",    "Relu", "Clip",
                            "MaxPool", "Transpose", "Reshape", "Concat", "Slice"};
  constexpr int64_t kWorthTrying = 4096;
  if (replayer.arithmetic.formats.storage != nullptr || layer.nodes.size() > 1 ||
      !kOps.contains(replayer.graph.node(layer.nodes[0]).op))
    return std::nullopt;
  const Tensor actual = replayer.actual(layer);
  if (actual.type() != DType::float32 || actual.size() < kWorthTrying) return std::nullopt;
  const Value expected = replayer.replay(layer, {});
  const Statistics s = compare(expected.data, actual);
  if (expected.type != DType::float32 || s.shapes_differ || s.different > 0 || s.finite < s.count)
    return std::nullopt;
  return Inspection{.excess = {.allowance = format_of(DType::float32).unit}, .expected = expected};
}

/// The HTP's fp16 goes on to twice the largest number, but its kernels cannot all read those.
/// Negative ones are masks, which they do take.
bool reads_beyond_fp16(const Replayer& replayer, const Layer& layer) {
  const Format& half = format_of(DType::float16);
  return std::ranges::any_of(layer.inputs, [&](const std::string& name) {
    const Value x = replayer.input(layer, name, {});
    if (!is_float(x.type) || replayer.arithmetic.formats.of(x.type).type != half.type) return false;
    const double most = largest_finite(
        transform(DType::float32, [](double v) { return std::max(v, 0.0); }, x.data));
    return most > half.largest && most < 0x1p17;
  });
}

/// Notes on a tap what its consumers' replays need to know.
void remember(Taps::Tap& tap, const Inspection& inspection, const Tensor& actual) {
  if (!inspection.expected) {
    if (actual.type() == DType::float64) tap.declared = DType::float32;
    return;
  }
  tap.declared = inspection.expected.type;
  tap.exact = inspection.excess.exact;
  if (inspection.excess.overflows > 0 && inspection.expected.shape() == actual.shape()) {
    const auto finite = [](double t, double y) { return std::isinf(t) ? y : t; };
    tap.unrounded = transform(DType::float32, finite, actual, inspection.expected.data);
  }
}

}  // namespace

void Inheritance::review(const Layer& layer, const Tensor& actual, Inspection& inspection) {
  const bool fed_poison =
      std::ranges::any_of(layer.inputs, [&](const auto& name) { return poisoned_.contains(name); });
  if (inspection.status == Status::defect || inspection.status == Status::conversion) {
    if (std::ranges::any_of(layer.nodes, [&](size_t id) { return blamed_nodes_.contains(id); })) {
      inspection.status = Status::inherited;
      inspection.note = "it shares untapped nodes with an earlier finding";
    } else if (fed_poison && inspection.excess.mismatch == Excess::Mismatch::non_finite) {
      // Kernels differ in what they make of a NaN, and few specifications say.
      inspection.status = Status::inherited;
      inspection.note = "it reads a NaN or an infinity from an earlier layer";
    } else {
      // A target may run a DequantizeLinear as a part of each kernel that reads it.
      std::ranges::copy_if(layer.nodes, std::inserter(blamed_nodes_, blamed_nodes_.end()),
                           [&](size_t id) { return !is_dequantiser(graph_.node(id)); });
    }
  }
  if ((fed_poison || inspection.status != Status::ok) && !all_finite(actual))
    poisoned_.insert(layer.tensor);
}

void walk(Replayer& replayer, const std::vector<Layer>& layers, const WalkOptions& options,
          const std::function<void(const Step&)>& visit) {
  LayoutFinder layouts(replayer, layers);
  Inheritance inheritance(replayer.graph);
  NameSet vouched_for;
  for (size_t index = 0; index < layers.size(); ++index) {
    const Layer& layer = layers[index];
    Inspection inspection;
    try {
      if (const auto same = reproduced_exactly(replayer, layer)) {
        inspection = *same;
      } else {
        const Value expected = replayer.replay_next(layer);
        if (options.recorded) layouts.align(index, expected);
        inspection = inspect(replayer, layer, expected, replayer.actual(layer));
      }
      for (const std::string& name : layer.inputs) {
        const bool first_reader = replayer.graph.is_input(name) && vouched_for.insert(name).second;
        if (!options.recorded || !first_reader || inspection.status != Status::defect) continue;
        if (const auto fault = explain_by_input(replayer, layer, name)) {
          options.on_input_fault(*fault);
          replayer.taps.set_input(name, fault->seen);
          inspection = inspect(replayer, layer, replayer.replay(layer, replayer.arithmetic),
                               replayer.actual(layer));
        }
      }
      if (inspection.status == Status::defect && reads_beyond_fp16(replayer, layer)) {
        inspection.status = Status::unchecked;
        inspection.note = "it reads numbers that are too large for fp16";
      }
    } catch (const Unsupported& reason) {
      inspection = {.status = Status::unchecked, .note = reason.what()};
    }
    const Tensor actual = replayer.actual(layer);
    remember(replayer.taps[layer.tensor], inspection, actual);
    inheritance.review(layer, actual, inspection);
    visit({layer, inspection, actual});
  }
}

}  // namespace layerdiff
