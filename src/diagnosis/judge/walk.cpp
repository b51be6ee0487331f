#include "diagnosis/judge/walk.h"

#include <algorithm>
#include <cmath>

#include "comparators/statistics.h"
#include "diagnosis/align/layout_finder.h"
#include "diagnosis/judge/inheritance.h"
#include "diagnosis/judge/layer_format.h"
#include "diagnosis/judge/sensitivity.h"
#include "graph/quantisers.h"
#include "graph/randomness.h"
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
  if (expected.type != DType::float32 || expected.shape() != actual.shape() || !all_finite(actual))
    return std::nullopt;
  // The two zeros are equal, though their bits are not.
  if (!identical(expected.data, actual) && compare(expected.data, actual).different > 0)
    return std::nullopt;
  return Judgement{.excess = {.allowance = format_of(DType::float32).unit}, .expected = expected};
}

/// An extended fp16 goes on to twice the largest number, but not all kernels can read those.
/// Negative ones are masks, which they do take.
bool reads_beyond_fp16(const Replayer& replayer, const Layer& layer) {
  constexpr double kEndOfExtendedFp16 = 0x1p17;
  const Format& half = format_of(DType::float16);
  if (!replayer.profile->extended_fp16 && replayer.profile != &unknown_profile()) return false;
  return std::ranges::any_of(layer.inputs, [&](const std::string& name) {
    const Value x = replayer.input(layer, name, {});
    if (!is_float(x.type) || replayer.arithmetic.formats.of(x.type).type != half.type) return false;
    const double most = largest_finite(
        transform(DType::float32, [](double v) { return std::max(v, 0.0); }, x.data));
    return most > half.largest && most < kEndOfExtendedFp16;
  });
}

/// No numbers of a random operator are wrong, as long as they are numbers and have the right shape.
bool drew_random_numbers(const Replayer& replayer, const Layer& layer) {
  const Graph& graph = replayer.graph;
  const Node& node = graph.node(layer.nodes.back());
  const Tensor actual = replayer.actual(layer);
  const auto is_constant = [&](size_t id) { return graph.node(id).op == "Constant"; };
  if (!may_be_random(node) || !all_finite(actual) ||
      !std::all_of(layer.nodes.begin(), layer.nodes.end() - 1, is_constant))
    return false;
  if (node.has("shape")) return actual.shape() == node.get<Ints>("shape");
  return node.op == "Multinomial" || layer.inputs.empty() ||
         actual.shape() == replayer.input(layer, layer.inputs[0], {}).shape();
}

/// Settles a layer that borrows from earlier ones, if its plain replay is enough for that. Untapped
/// quantisers widen an allowance too far, so below them that is not enough to pass.
std::optional<Judgement> judge_borrower(const Replayer& replayer, const Layer& layer,
                                        const Value& expected, bool is_quantised,
                                        Inheritance& inheritance) {
  if (layer.borrowed.empty()) return std::nullopt;
  const Excess excess = excess_of(expected, replayer.actual(layer), replayer.arithmetic);
  const Judgement plain{.excess = excess, .expected = expected};
  const bool is_clear = excess.score() <= kClearlyFine && excess.overflows + excess.unjudged == 0;
  return is_clear && !is_quantised ? plain : inheritance.of_borrower(layer, plain);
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
  const bool is_quantised = rounds_activations(replayer.graph);
  for (size_t index = 0; index < layers.size(); ++index) {
    Layer layer = layers[index];
    Judgement judgement;
    std::vector<InputFault> input_faults;
    try {
      if (const auto same = reproduced_exactly(replayer, layer)) {
        judgement = *same;
      } else {
        const Value expected = replayer.replay_next(layer);
        if (origin == Origin::dump) layouts.align(index, expected);
        const auto settled = judge_borrower(replayer, layer, expected, is_quantised, inheritance);
        if (!settled) layer = replayer.whole(layer);
        judgement =
            settled ? *settled : judge_layer(replayer, layer, expected, replayer.actual(layer));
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
      if (origin != Origin::windows) {
        const Tensor actual = replayer.actual(layer);
        judgement = in_own_format(replayer, layer, actual, judgement);
        judgement.excess.allowance = widest_allowance(replayer, layer, judgement, actual);
      }
    } catch (const Unsupported& reason) {
      judgement = {.status = Status::unchecked, .note = reason.what()};
      if (drew_random_numbers(replayer, layer))
        judgement = {.note = "random, so the target's numbers are taken"};
    } catch (const OutOfTime& reason) {
      // Blame in a dump or a window rests on the layers around it too.
      if (origin != Origin::known) throw;
      judgement = {.status = Status::unchecked, .note = reason.what()};
    }
    const Tensor actual = replayer.actual(layer);
    remember(replayer.taps[layer.tensor], judgement, actual);
    visit({layer, inheritance.review(layer, actual, judgement), actual, input_faults});
  }
}

}  // namespace layerdiff
