#include "diagnosis/judge/outputs.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "comparators/metrics.h"
#include "diagnosis/align/coding.h"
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

/// The outputs of the reference in float64. Where that cannot go on, `source` has the taps.
TensorMap precise_outputs(const Job& job, const TensorMap& inputs, const Replayer* source) {
  const Graph& graph = *job.graph;
  const Arithmetic wide{.wide = true};
  Run run(job.interpreter, graph, inputs, wide);
  for (const std::string& name : graph.computed()) {
    if (run.value_of(name) || source == nullptr || !source->taps.tensors().contains(name)) continue;
    run.replace(name, source->input({name, {graph.producer(name).value()}}, name, wide));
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

/// Takes each output from the runs that have it.
OutputChecks gather(const Job& job, const Sample& sample, const TargetRun& target,
                    const std::vector<LayerResult>& layers, LayerMeter& meter) {
  const Graph& graph = *job.graph;
  // After a layer that only the target can compute, the reference has followed the tapped run.
  NameSet follow_taps;
  for (const LayerResult& layer : layers) {
    if (!layer.total) follow_taps.insert(layer.place.tensor);
  }
  follow_taps = downstream_of(graph, follow_taps);
  const Taps& taps = target.source().taps;
  const auto& untapped_run = sample.observation.untapped;
  const NameSet given = untapped_run ? names_in(*untapped_run) : NameSet();
  OutputChecks checks;
  for (const std::string& name : job.outputs) {
    const Value exact = meter.reference(name);
    if (!exact || !taps.tensors().contains(name)) continue;
    const Tensor tapped = taps.read(name, graph.producer(name).value_or(0));
    const Tensor untapped =
        untapped_run ? target.read_output(*untapped_run, given, name) : Tensor();
    const bool is_untapped = untapped && !follow_taps.contains(name);
    checks.values[name] = {exact, tapped, is_untapped ? untapped : tapped, is_untapped};
    if (untapped_run && !untapped)
      checks.doubts.push_back(
          text("without taps, the target did not give the output '", name, "'"));
    if (untapped && !is_untapped && all_finite(tapped) && !all_finite(untapped))
      checks.doubts.push_back(text("without taps, the output '", name, "' has a NaN or an Inf"));
  }
  if (meter.is_cut_short()) checks.doubts.emplace_back(kNotAllJudged);
  return checks;
}

/// The same rows of both, without those of padding.
std::pair<Tensor, Tensor> real_rows(const Tensor& real, const Tensor& ours, const Tensor& theirs) {
  if (!real) return {ours, theirs};
  const Shape rows{ours.size() / ours.dim(-1), ours.dim(-1)};
  Ints kept = iota(rows[0]);
  std::erase_if(kept, [&](int64_t row) { return real.at(row * rows[1]) == 0; });
  return {taken(ours.reshaped(rows), 0, kept), taken(theirs.reshaped(rows), 0, kept)};
}

void add_agreement(const Graph& graph, const Sample& sample, OutputResult& output,
                   OutputChecks& checks) {
  const OutputValues& values = checks.values.at(output.name);
  const auto [ours, theirs] = comparable(values.exact, values.shipped);
  const bool logits = holds_logits(graph, sample, output.name);
  if (!holds_scores(ours, theirs, logits)) return;
  const Tensor real = sample.padding.real(output.name, ours.shape());
  const auto [our_rows, their_rows] = real_rows(real, ours, theirs);
  output.agreement = agreement(our_rows, their_rows);
  if (sample.step && logits && checks.steps.empty()) {
    checks.steps.resize(*sample.step + 1);
    checks.steps.back() = agreement(of_next_token(ours), of_next_token(theirs));
  }
}

/// The task's score, or else the first output that is a picture.
Scored scored_of(const Job& job, const Sample& sample, const OutputChecks& checks) {
  if (std::optional<Scored> scored = checks.judge->score(checks.shipped())) return *scored;
  const TaskSample seen{sample.inputs};
  for (const std::string& name : job.outputs) {
    if (!seen.picture() || !checks.values.contains(name)) continue;
    const OutputValues& values = checks.values.at(name);
    const auto view_of = [&](const Tensor& side) {
      return picture_view(side, values.exact.data, seen.is_channel_last());
    };
    if (View ours = view_of(values.exact.data); !ours.kind.empty())
      return {.reference = std::move(ours), .target = view_of(values.shipped)};
  }
  return {};
}

/// Fills in all of `checks` that follows from its values.
void hold_to_budget(const Job& job, const Sample& sample, const std::string& precision,
                    const Replayer* source, OutputChecks& checks) {
  const Graph& graph = *job.graph;
  Outputs exact_outputs;
  for (const auto& [name, values] : checks.values) exact_outputs[name] = values.exact;
  checks.judge =
      std::make_shared<OutputJudge>(job, precision, sample.inputs, exact_outputs, sample.padding);
  const OutputJudge& judge = *checks.judge;
  checks.example.scored = scored_of(job, sample, checks);
  const bool meets_task = job.budget.met_by(checks.example.scored.tally);

  TensorMap precise;
  for (const std::string& name : job.outputs) {
    OutputResult& output = checks.results.emplace_back(OutputResult{name});
    Conditions conditions = judge.serves_task(name) ? job.budget.on_task : Conditions();
    std::ranges::copy(judge.conditions_of(name), std::back_inserter(conditions));
    output.budget = show(conditions);
    if (!checks.values.contains(name)) continue;
    const Value& exact = checks.values.at(name).exact;
    const Tensor& shipped = checks.values.at(name).shipped;
    if (exact.shape() != shipped.shape()) {
      output.reference_shape = exact.shape();
      output.target_shape = shipped.shape();
    }

    output.error = judge.compare(name, exact, shipped);
    bool meets = judge.meets(name, exact, shipped);
    if (!meets && sample.reference == nullptr && may_be_our_rounding(graph, exact, *output.error)) {
      if (precise.empty()) precise = precise_outputs(job, sample.inputs, source);
      if (const Value better{precise.at(name)}; better && judge.meets(name, better, shipped)) {
        output.error = judge.compare(name, better, shipped);
        meets = true;
      } else if (better && !judge.meets(name, better, exact.data)) {
        checks.notes.push_back(
            text("the model magnifies rounding so much that the reference itself ",
                 "misses the budget on '", name, "' in fp32; give a wider --budget"));
      }
    }
    output.worst_error = relative_l2(output.error->statistics);
    output.within_but_for_task = meets;
    output.within_budget = meets && (meets_task || !judge.serves_task(name));
    checks.example.error = std::max(checks.example.error, std::pow(output.worst_error, 2));
    add_agreement(graph, sample, output, checks);
  }
  if (!sample.padding.empty())
    checks.notes.emplace_back("the padding under the attention mask counts in no score");
}

/// An output of the untapped run as real numbers. Absent if it has another name there.
Tensor untapped_output(const Job& job, const Recording& run, const NameSet& given,
                       std::string name) {
  for (const auto& [theirs, ours] : job.options.map) {
    if (ours == name && !given.contains(name) && given.contains(theirs)) name = theirs;
  }
  if (!given.contains(name)) return {};
  return job.converted() ? Coding(job.executed(), name).real_numbers(run.read(name))
                         : run.read(name);
}

}  // namespace

bool OutputChecks::within_budget() const {
  return std::ranges::all_of(results, &OutputResult::within_budget);
}

TensorMap OutputChecks::tapped() const {
  TensorMap run;
  for (const auto& [name, output] : values) run[name] = output.tapped;
  return run;
}

TensorMap OutputChecks::shipped() const {
  TensorMap run;
  for (const auto& [name, output] : values) run[name] = output.shipped;
  return run;
}

NameSet OutputChecks::missed_when_tapped() const {
  // A near tie can fall either way in two correct runs. So if the shipped one misses the task, the
  // tapped one is taken to miss it too, unless it has less than this share of the squared error.
  constexpr double kFarCloser = 0.1;  // Chosen.
  NameSet missed = judge->missed(judge->exact(), tapped());
  for (const OutputResult& output : results) {
    if (output.within_budget || !output.within_but_for_task) continue;
    const double error =
        judge->error_of(output.name, values.at(output.name).exact, values.at(output.name).tapped);
    if (error >= kFarCloser * std::pow(output.worst_error, 2)) missed.insert(output.name);
  }
  return missed;
}

OutputChecks judge_outputs(const Job& job, const Sample& sample, const std::string& precision,
                           const TargetRun& target, const std::vector<LayerResult>& layers,
                           LayerMeter& meter) {
  const Graph& graph = *job.graph;
  OutputChecks checks = gather(job, sample, target, layers, meter);
  hold_to_budget(job, sample, precision, &target.source(), checks);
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

std::optional<OutputChecks> judge_untapped_outputs(const Job& job, const Sample& sample,
                                                   const std::string& precision) {
  const Recording& run = *sample.observation.untapped;
  const NameSet given = names_in(run);
  LayerMeter meter(job, sample);
  OutputChecks checks;
  for (const std::string& name : job.outputs) {
    const Tensor shipped = untapped_output(job, run, given, name);
    const Value exact = shipped ? meter.reference(name) : Value();
    if (!exact) return std::nullopt;
    checks.values[name] = {exact, shipped, shipped, true};
  }
  hold_to_budget(job, sample, precision, nullptr, checks);
  return checks;
}

}  // namespace layerdiff
