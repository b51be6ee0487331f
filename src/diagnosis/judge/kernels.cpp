#include "diagnosis/judge/kernels.h"

#include "diagnosis/judge/quantisation_noise.h"
#include "diagnosis/judge/walk.h"

namespace layerdiff {
namespace {

/// A file of the wrong size is no fault of the layer that it is named after.
void require_whole_file(const Observation& observation, const Taps& taps, const Step& step) {
  const auto file = observation.files.find(taps[step.layer.tensor].recorded_name);
  const Value& expected = step.judgement.expected;
  if (file == observation.files.end() || !expected) return;
  require(step.actual.size() == expected.data.size(), file->second, " holds ", step.actual.size(),
          " ", name_of(step.actual.type()), " values, but its tensor has shape ",
          show(expected.shape()),
          "; it is cut short, from another run, or of another type, which -O net_json would tell");
}

bool fails(const Judgement& judgement) { return judgement.status >= Status::inherited; }

/// For a target that rounds to 8 bits with scales that are not known.
Judgement allowing_8_bit_noise(const Replayer& replayer, const Layer& layer, Judgement judgement) {
  if (!judgement.expected.data) return judgement;
  const Excess excess = against_8_bit_noise(replayer, layer);
  // The stated sensitivity must include what would have been excused.
  judgement.excess.allowance = excess.allowance;
  if (!fails(judgement) || !excess.passes()) return judgement;
  return {.excess = excess,
          .expected = judgement.expected,
          .note = "within what rounding to 8 bits allows"};
}

/// Marks a layer unchecked if it fails a replay that cannot be faithful, or passes on another
/// device.
Judgement discounted(const Graph& graph, const Observation& observation, const Precision& precision,
                     const Layer& layer, Judgement judgement) {
  const auto leave_unchecked = [&](const std::string& reason) {
    judgement.status = Status::unchecked;
    judgement.note = reason;
  };
  if (precision.encodings_unknown && fails(judgement)) {
    leave_unchecked(
        "the target is quantised, and its encodings are unknown; give its _net.json, "
        "or the quantised model as the target model");
  }
  for (const size_t id : layer.nodes) {
    const Node& node = graph.node(id);
    if (observation.fallen_back.contains(node.name) && !fails(judgement))
      leave_unchecked(observation.fallen_back.at(node.name));
    if (observation.opaque.contains(node.outputs[0]) && fails(judgement))
      leave_unchecked(observation.opaque.at(node.outputs[0]));
  }
  return judgement;
}

}  // namespace

KernelChecks judge_kernels(const Job& job, const Sample& sample, const AlignedSample& aligned,
                           const KernelWatcher& watch) {
  const Graph& graph = job.executed();
  const Options& options = job.options;
  const Observation& observation = sample.observation;
  const auto replayer = std::make_shared<Replayer>(job.interpreter, graph, aligned.taps,
                                                   aligned.precision.formats, *job.profile);
  const std::vector<Layer> layers = cut_without_repeats(graph, replayer->taps.tensors());
  const Origin origin = sample.is_live() || observation.verbatim ? Origin::known : Origin::dump;

  std::vector<KernelCheck> checks;
  walk(*replayer, layers, origin, [&](const Step& step) {
    options.progress("checking layers", checks.size() + 1, layers.size());
    KernelCheck check{
        .layer = step.layer, .judgement = step.judgement, .input_faults = step.input_faults};
    const Tensor& expected = step.judgement.expected.data;
    if (expected) check.error = options.comparators.compare(expected, step.actual);
    require_whole_file(observation, replayer->taps, step);
    if (options.quantises_blindly)
      check.judgement = allowing_8_bit_noise(*replayer, step.layer, check.judgement);
    check.judgement =
        discounted(graph, observation, aligned.precision, step.layer, check.judgement);
    check.judgement.expected = {.type = step.judgement.expected.type};
    if (watch) watch(*replayer, check, expected, step.actual);
    checks.push_back(std::move(check));
  });
  return {replayer, std::move(checks)};
}

}  // namespace layerdiff
