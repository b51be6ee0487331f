// Why a layer is wrong: every family of hypotheses is tried on each of its nodes.

#include <algorithm>
#include <array>

#include "diagnosis/causes/experiment.h"
#include "diagnosis/measure/texture.h"

namespace layerdiff {
namespace {

using Family = void (*)(Site&);

/// Of two hypotheses that fit one node alike, the earlier is named.
constexpr std::array kFamilies{suspect_operands,   suspect_constants,         suspect_geometry,
                               suspect_resize,     suspect_arrangement,       suspect_activations,
                               suspect_integers,   suspect_integer_width,     suspect_pair_sums,
                               suspect_non_finite, suspect_narrow_arithmetic, suspect_ignored};

/// What the error looks like, when nothing reproduces it.
Cause conjecture(const Suspect& suspect) {
  const Replayer& replayer = suspect.replayer;
  const Value& expected = suspect.judgement.expected;
  if (is_blank(suspect))
    return {kUnknownCause, "the result is blank, as if it had never been written"};
  if (suspect.judgement.excess.mismatch != Excess::Mismatch::none || !is_float(expected.type) ||
      expected.step) {
    return {kUnknownCause, "no known fault reproduces the target's values"};
  }
  // Chosen: an error far below what fp16 allows is not that of fp16.
  constexpr double kLeastNorm = 0.05;
  const Texture texture = texture_of(expected, suspect.actual);
  if (texture.gain < kOrderlyShare && texture.offsets < kOrderlyShare &&
      texture.spread > kSpreadOfNoise) {
    Arithmetic half = replayer.arithmetic;
    half.formats.storage = &format_of(DType::float16);
    for (const DType sums : {DType::float32, DType::float16}) {
      half.formats.accumulator = &format_of(sums);
      const Excess excess = excess_of(replayer.replay(suspect.layer, half), suspect.actual, half);
      if (!excess.passes() || excess.norm < kLeastNorm) continue;
      return sums == DType::float16
                 ? Cause{"accumulation", "the error is noise of the size of fp16 running sums"}
                 : Cause{"low_precision",
                         "the error is noise of the size of fp16 or TF32 rounding"};
    }
  }
  return {kUnknownCause, "no known fault reproduces the target's values"};
}

}  // namespace

Cause explain_fault(const Suspect& suspect) {
  // Each hypothesis recomputes the rest of the layer, so the work grows with the square of this.
  constexpr int64_t kMostNodes = 40;
  const Graph& graph = suspect.replayer.graph;
  NodeIds ids = suspect.layer.nodes;
  std::erase_if(ids, [&](size_t id) { return graph.node(id).op == "Constant"; });
  // Shapes are cheap to try.
  const auto costly = std::ranges::count_if(ids, [&](size_t id) {
    static const NameSet kCheap{"Shape", "Gather", "Unsqueeze", "Concat", "DequantizeLinear"};
    return !kCheap.contains(graph.node(id).op);
  });
  if (costly > kMostNodes)
    return {kUnknownCause, "the layer is too large to try hypotheses on; tap more of it"};
  try {
    Experiment experiment(suspect);
    const auto try_on_all = [&](Family family) {
      for (const size_t id : ids) {
        Site site(experiment, id);
        if (!site.inputs().empty() && site.result() && site.result().data.size() > 0) family(site);
      }
    };
    std::ranges::for_each(kFamilies, try_on_all);
    // A free parameter can be made to give any blank tensor.
    if (!experiment.conclusion() && !is_blank(suspect)) try_on_all(suspect_fitted);
    const std::optional<Cause> found = experiment.conclusion();
    return found ? *found : conjecture(suspect);
  } catch (const Unsupported& reason) {
    return {kUnknownCause, reason.what()};
  }
}

}  // namespace layerdiff
