#include "diagnosis/judge/layers.h"

#include <algorithm>
#include <utility>

#include "diagnosis/acquire/tap_choice.h"
#include "diagnosis/judge/inheritance.h"
#include "graph/quantisers.h"

namespace layerdiff {
namespace {

/// The target ran the user's graph, so each kernel is a layer.
LayerChecks judge_as_written(const Job& job, const Sample& sample, const AlignedSample& aligned,
                             LayerMeter& meter) {
  LayerChecks checks;
  const auto add_layer = [&](const Replayer& replayer, const KernelCheck& kernel,
                             const Tensor& expected, const Tensor& actual) {
    LayerResult layer = meter.measure(replayer, kernel.layer, actual, kernel.judgement);
    layer.own = kernel.error;
    if (layer.own && !sample.padding.empty())
      layer.own = meter.compare(kernel.layer.tensor, expected, actual);
    layer.kernel = kernel.error;
    layer.detail =
        meter.detail(layer, expected, actual, Coding(replayer.graph, kernel.layer.tensor));
    checks.positions[kernel.layer.tensor] = checks.layers.size();
    checks.cuts.push_back(kernel.layer);
    checks.layers.push_back(std::move(layer));
  };
  KernelChecks kernels = judge_kernels(job, sample, aligned, add_layer);
  checks.target.kernels = kernels.replayer;
  checks.kernels = std::move(kernels.checks);
  return checks;
}

/// A layer of the user's graph against the stretch that stands for it, before any kernel counts.
LayerResult measure_meaning(const Job& job, const Sample& sample, const Conversion& conversion,
                            const Layer& cut, const Tensor& actual, const Judgement& meaning,
                            LayerMeter& meter) {
  const Replayer& source = conversion.replayer();
  LayerResult layer = meter.measure(source, cut, actual, meaning);
  layer.excess.reset();
  if (meaning.status == Status::unchecked) return layer;
  const Tensor expected = source.replay(cut, source.arithmetic.untracked()).data;
  layer.own = meter.compare(cut.tensor, expected, actual);
  layer.loss = conversion.loss(cut, expected, sample.padding);
  layer.detail = meter.detail(layer, expected, actual,
                              Coding(job.executed(), conversion.anchors().at(cut.tensor).tap));
  return layer;
}

/// A layer shows the error and the status of the worst of its kernels.
LayerResult with_kernel(LayerResult layer, const KernelCheck& kernel) {
  const Judgement& judgement = kernel.judgement;
  const double widest =
      std::max(judgement.excess.allowance, layer.excess ? layer.excess->allowance : 0);
  if (kernel.error && (!layer.excess || judgement.excess.score() >= layer.excess->score())) {
    layer.kernel = kernel.error;
    layer.excess = judgement.excess;
  }
  if (layer.excess) layer.excess->allowance = widest;
  const bool nothing_to_say = layer.status == Status::ok && layer.note.empty();
  if (!kernel.is_faulty() && (judgement.status > layer.status || nothing_to_say))
    layer.note = judgement.note;
  layer.status = std::max(layer.status, judgement.status);
  if (layer.variant.empty()) layer.variant = judgement.variant;
  return layer;
}

/// Names that are counters hold only between graphs that were counted alike. Otherwise just the
/// outputs and the user's map are taken on trust.
Anchors named_anchors(const Job& job, const Taps& taps, const NameMap& map) {
  Anchors anchors = find_anchors(*job.graph, job.executed(), taps.tensors(), map);
  if (!job.options.names_are_counters || have_same_skeleton(*job.graph, job.executed(), anchors))
    return anchors;
  const auto is_mapped = [&](const std::string& form) { return map.contains(form); };
  std::erase_if(anchors, [&](const auto& entry) {
    return !job.graph->is_output(entry.first) &&
           std::ranges::none_of(entry.second.forms, is_mapped);
  });
  return anchors;
}

/// Where the two models differ does not depend on the kernels that the target fused. So the
/// reference computes the target's untapped tensors inside each stretch that differs, and they
/// count as taps. Null if there are none.
std::shared_ptr<Replayer> with_inner_tensors(const Replayer& kernels,
                                             const Conversion& conversion) {
  constexpr size_t kMostNodes = 64;  // Chosen: the tensors stay in memory.
  const Graph& graph = kernels.graph;
  const NameSet allowed = tappable(graph);
  TensorMap inner;
  Alteration watching;
  watching.observe = [&](size_t id, const Values& /*inputs*/, const Values& outputs) {
    const Node& node = graph.node(id);
    const std::string& name = node.outputs[0];
    if (allowed.contains(name) && !kernels.taps.tensors().contains(name) &&
        !graph.is_static(name) && !is_quantised(node) && is_float(outputs[0].type))
      inner[name] = outputs[0].data.as(outputs[0].type);
  };
  for (const Layer& layer : conversion.layers()) {
    if (layer.nodes.size() < 2 || conversion.status_of(layer).status != Status::conversion)
      continue;
    const Layer stretch = conversion.stretch(layer);
    if (stretch.nodes.size() > kMostNodes || inner.size() > kMostNodes) continue;
    // A stretch may start at another form of a tap, so the replay starts at the taps themselves.
    const Layer kernel = layer_above(graph, stretch.tensor, kernels.taps.tensors());
    try {
      (void)kernels.replay(kernel, kernels.arithmetic.untracked(), watching);
    } catch (const Unsupported&) {  // NOLINT(bugprone-empty-catch): the stretch stays whole.
    }
  }
  if (inner.empty()) return nullptr;
  auto finer = std::make_shared<Replayer>(kernels);
  for (const auto& [name, tensor] : inner) finer->taps.add_computed(name, tensor);
  return finer;
}

/// The target ran a converted graph. Its kernels are judged on that, and then its meaning against
/// the user's.
LayerChecks judge_converted(const Job& job, const Sample& sample, const AlignedSample& aligned,
                            LayerMeter& meter) {
  constexpr const char* kStage = "comparing the two models";
  KernelChecks kernels = judge_kernels(job, sample, aligned);
  job.options.progress(kStage, 0, 1);
  const auto compared = [&](const Replayer& target) {
    return std::make_shared<Conversion>(*job.graph, target,
                                        named_anchors(job, target.taps, aligned.model_map));
  };
  auto conversion = compared(*kernels.replayer);
  if (const auto finer = with_inner_tensors(*kernels.replayer, *conversion)) {
    conversion = compared(*finer);
    kernels.replayer = finer;
  }
  require(!conversion->layers().empty() || aligned.taps.tensors().empty(),
          "the target model shares no tensor name with the model; pair them with --map");
  LayerChecks checks{.target = {kernels.replayer, conversion},
                     .kernels = std::move(kernels.checks),
                     .cuts = conversion->layers()};

  std::map<std::string, const KernelCheck*> uncounted;
  for (const KernelCheck& kernel : checks.kernels) uncounted[kernel.layer.tensor] = &kernel;
  Inheritance inheritance(*job.graph);
  for (size_t position = 0; position < checks.cuts.size(); ++position) {
    job.options.progress(kStage, position, checks.cuts.size());
    const Layer& cut = checks.cuts[position];
    const Tensor actual = conversion->replayer().actual(cut);
    const Judgement meaning = inheritance.review(cut, actual, conversion->status_of(cut));
    if (meaning.status == Status::conversion) checks.mistranslated.push_back(position);
    LayerResult layer = measure_meaning(job, sample, *conversion, cut, actual, meaning, meter);
    // Each kernel counts towards the first layer whose stretch holds it.
    for (const size_t id : conversion->stretch(cut).nodes) {
      for (const std::string& tensor : job.executed().node(id).outputs) {
        const auto entry = uncounted.extract(tensor);
        if (entry.empty()) continue;
        checks.positions[tensor] = position;
        layer = with_kernel(std::move(layer), *entry.mapped());
      }
    }
    checks.layers.push_back(std::move(layer));
  }
  return checks;
}

}  // namespace

LayerChecks judge(const Job& job, const Sample& sample, const AlignedSample& aligned) {
  LayerMeter meter(job, sample);
  LayerChecks checks = job.converted() ? judge_converted(job, sample, aligned, meter)
                                       : judge_as_written(job, sample, aligned, meter);
  checks.outputs =
      judge_outputs(job, sample, aligned.precision.name, checks.target, checks.layers, meter);
  return checks;
}

}  // namespace layerdiff
