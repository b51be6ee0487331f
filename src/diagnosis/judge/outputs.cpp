#include "diagnosis/judge/outputs.h"

#include <algorithm>

#include "comparators/metrics.h"
#include "graph/quantisers.h"
#include "graph/randomness.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

/// By its name, or as the first output of a decoder.
bool holds_logits(const Graph& graph, const Sample& sample, const std::string& name) {
  return name.find("logit") != std::string::npos ||
         (sample.step && name == graph.outputs().front());
}

/// Whether the last axis can be read as scores of classes, on both sides.
bool holds_scores(const Tensor& ours, const Tensor& theirs, bool logits) {
  if (!is_float(ours.type()) || ours.size() == 0 || ours.shape() != theirs.shape()) return false;
  return ours.rank() >= 2 && ours.dim(-1) >= 2 && (logits || ours.rank() == 2);
}

Tensor of_next_token(const Tensor& logits) {
  constexpr int64_t kWithTokenAxis = 3;
  return logits.rank() == kWithTokenAxis ? taken(logits, 1, {logits.dim(1) - 1}) : logits;
}

/// The outputs of the reference in float64.
TensorMap precise_outputs(const Replayer& source, const TensorMap& inputs) {
  const Graph& graph = source.graph;
  const Arithmetic wide{.wide = true};
  Run run(source.interpreter, graph, inputs, wide);
  for (const Layer& layer : cut_into_layers(graph, source.taps.tensors())) {
    if (!run.value_of(layer.tensor))
      run.replace(layer.tensor, source.input(layer, layer.tensor, wide));
  }
  TensorMap outputs;
  for (const std::string& name : graph.outputs()) outputs[name] = run.value_of(name).data;
  return outputs;
}

/// The reference works in fp32 too, and a deep model can magnify its rounding as much as the
/// target's. So an output that misses the budget by so little is held against float64. Below a
/// quantiser there is no limit, since one rounding can move a code by a whole step.
bool may_be_our_rounding(const Graph& graph, const Value& exact, const Comparison& error) {
  constexpr double kLeastDecibels = 60;  // Chosen: 20,000 roundings of fp32.
  return exact.data.type() == DType::float32 &&
         (sqnr_db(error.statistics) > kLeastDecibels || rounds_activations(graph));
}

}  // namespace

bool OutputChecks::within_budget() const {
  return std::ranges::all_of(results, &OutputResult::within_budget);
}

OutputChecks judge_outputs(const Graph& graph, const Sample& sample, const Budget& budget,
                           const TargetRun& target, const std::vector<LayerResult>& layers,
                           LayerMeter& meter) {
  // After a layer that only the target can compute, the reference has followed the tapped run.
  NameSet follow_taps;
  for (const LayerResult& layer : layers) {
    if (!layer.total) follow_taps.insert(layer.place.tensor);
  }
  follow_taps = downstream_of(graph, follow_taps);
  const Taps& taps = target.source().taps;
  OutputChecks checks;
  TensorMap precise;
  for (const std::string& name : graph.outputs()) {
    OutputResult& output = checks.results.emplace_back(OutputResult{name});
    const Value exact = meter.reference(name);
    if (!exact || !taps.tensors().contains(name)) continue;
    const Tensor tapped = taps.read(name, graph.producer(name).value_or(0));
    const auto& untapped_run = sample.observation.untapped;
    const Tensor untapped = untapped_run ? target.read_output(*untapped_run, name) : Tensor();
    const bool is_untapped = untapped && !follow_taps.contains(name);
    const Tensor shipped = is_untapped ? untapped : tapped;
    checks.values[name] = {exact, tapped, shipped, is_untapped};
    if (untapped_run && !untapped)
      checks.doubts.push_back(
          text("without taps, the target did not give the output '", name, "'"));
    if (untapped && !is_untapped && all_finite(tapped) && !all_finite(untapped))
      checks.doubts.push_back(text("without taps, the output '", name, "' has a NaN or an Inf"));
    if (exact.shape() != shipped.shape()) {
      output.reference_shape = exact.shape();
      output.target_shape = shipped.shape();
    }

    const auto [ours, theirs] = comparable(exact, shipped);
    output.error = budget.compare(ours, theirs);
    if (!budget.met_by(*output.error) && sample.reference == nullptr &&
        may_be_our_rounding(graph, exact, *output.error)) {
      if (precise.empty()) precise = precise_outputs(target.source(), sample.inputs);
      if (const Tensor& better = precise.at(name); better && budget.met_by(better, shipped)) {
        output.error = budget.compare(better, shipped);
      } else if (better && !budget.met_by(better, exact.data)) {
        checks.notes.push_back(
            text("the model magnifies rounding so much that the reference itself ",
                 "misses the budget on '", name, "' in fp32; give a wider --budget"));
      }
    }
    output.worst_error = relative_l2(output.error->statistics);
    output.within_budget = budget.met_by(*output.error);
    const bool logits = holds_logits(graph, sample, name);
    if (!holds_scores(ours, theirs, logits)) continue;
    output.agreement = agreement(ours, theirs);
    if (sample.step && logits && checks.steps.empty()) {
      checks.steps.resize(*sample.step + 1);
      checks.steps.back() = agreement(of_next_token(ours), of_next_token(theirs));
    }
  }
  const auto is_drawn = [&](const LayerResult& layer) {
    return !layer.total && layer.status == Status::ok &&
           may_be_random(graph.node(graph.producer(layer.place.tensor).value_or(0)));
  };
  if (const auto drawn = std::ranges::find_if(layers, is_drawn); drawn != layers.end()) {
    checks.notes.push_back(text("the model is random, first at ", drawn->place.name,
                                ", so the reference took the numbers that the tapped run drew, and "
                                "what follows from them was compared on that run alone"));
  }
  return checks;
}

}  // namespace layerdiff
