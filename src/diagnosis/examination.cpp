#include "diagnosis/examination.h"

#include <algorithm>

#include "comparators/metrics.h"
#include "diagnosis/fixed_point.h"
#include "diagnosis/impact.h"
#include "diagnosis/inputs.h"
#include "diagnosis/layouts.h"
#include "tensor/layout.h"

namespace layerdiff {

Examination::Examination(Diagnosis& diagnosis, const TensorMap& inputs,
                         const Observation& observation, Probe* probe, const Recording* reference)
    : diagnosis_(diagnosis),
      options_(diagnosis.options_),
      graph_(*diagnosis.graph_),
      executed_(diagnosis.executed()),
      inputs_(inputs),
      observation_(observation),
      probe_(probe),
      reference_(reference) {
  result_.comparators = options_.comparators;
  result_.samples = 1;
  if (reference != nullptr) {
    for (const std::string& name : reference->names()) in_reference_.insert(name);
  }
}

void Examination::measure() {
  align();
  exact_ = std::make_unique<Run>(diagnosis_.interpreter_, graph_, inputs_);
  walk_kernels();
  if (options_.target_graph) walk_conversion();
}

Result Examination::run() {
  measure();
  compare_outputs();
  measure_impacts();
  if (probe_ != nullptr && tapping_changed_the_result()) blame_fusion();
  if (probe_ == nullptr && only_untapped_fails()) {
    any_fault_ = true;
    result_.notes.emplace_back(
        "the outputs miss the budget only without taps, so a fused region is at fault; record "
        "again with few taps");
  }
  if (!any_fault_ && !result_.within_budget() && !options_.target_is_source) blame_precision();
  apply_thresholds(result_, diagnosis_.thresholds_,
                   [&](size_t i) { return source_layers()[i].inputs; });
  add_uncovered();
  if (diagnosis_.step_ > 0) result_.samples = 0;
  for (Finding& finding : result_.findings) {
    finding.step = diagnosis_.step_;
    finding.sample = result_.samples - 1;
  }
  for (LayerResult& layer : result_.layers) layer.worst_sample = result_.samples - 1;
  for (OutputResult& output : result_.outputs) output.worst_sample = result_.samples - 1;
  return result_;
}

void Examination::align() {
  NameMap recorded_map;
  for (const auto& [from, to] : options_.map) {
    const bool between_models = options_.target_graph && executed_.contains(from);
    require(!between_models || graph_.contains(to), "the name map sends '", from, "' to '", to,
            "', which is not a tensor of the model");
    (between_models ? anchor_map_ : recorded_map)[from] = to;
  }
  Names known = executed_.computed();
  for (const Graph::Input& input : executed_.inputs()) known.push_back(input.name);
  for (const auto& [name, tensor] : executed_.constants()) known.push_back(name);
  NameSet all;
  for (const Batch& batch : observation_.tapped) {
    for (const std::string& name : batch.recording->names()) all.insert(name);
  }
  const NameMatch match = match_names(known, {all.begin(), all.end()}, recorded_map);
  recorded_names_ = match.recorded_by_name;
  result_.unaligned = match.unaligned;
  NameSet available;
  for (const auto& [name, recorded] : recorded_names_) available.insert(name);
  NameMap used;
  for (const std::string& name : outside_units(executed_, available))
    used[name] = recorded_names_[name];
  require(probe_ != nullptr || !used.empty(), "none of the target's ", all.size(),
          " tensors is named like one that the model computes",
          all.empty() ? ""
                      : text(" (it has '", *all.begin(), "'; the model has '", known.front(), "')"),
          "; pair them with --map");

  taps_ = std::make_unique<Taps>(inputs_, observation_.tapped, used);
  diagnosis_.settle_precision(*taps_, probe_ == nullptr);
  for (const Graph::Input& input : executed_.inputs()) {
    if (probe_ != nullptr || !recorded_names_.contains(input.name)) continue;
    const Tensor recorded =
        observation_.tapped.front().recording->read(recorded_names_[input.name]);
    const Tensor& given = inputs_.at(input.name);
    if (diagnosis_.encodings_unknown_ || (is_float(given.type()) && !is_float(recorded.type())))
      continue;
    if (const auto fault = compare_input(input.name, given, recorded, diagnosis_.arithmetic_)) {
      blame_input(*fault);
      taps_->set_input(input.name, fault->seen);
    }
  }
  kernels_ = std::make_unique<Replayer>(diagnosis_.interpreter_, executed_, *taps_,
                                        diagnosis_.arithmetic_);
  kernel_layers_ = cut_into_layers(executed_, taps_->tensors());
  for (const auto& [node, reason] : result_.fallen_back = observation_.fallen_back) {
    if (std::ranges::find(executed_.nodes(), node, &Node::name) == executed_.nodes().end())
      result_.doubts.push_back(text("the target's own node '", node, "': ", reason));
  }
  if (observation_.tapped.size() > 1) {
    result_.notes.push_back(
        text("the target did not run with everything tapped, so it was tapped in ",
             observation_.tapped.size(), " batches"));
  }
}

void Examination::walk_kernels() {
  size_t done = 0;
  const WalkOptions options{probe_ == nullptr && !observation_.verbatim,
                            [&](const InputFault& fault) { blame_input(fault); }};
  walk(*kernels_, kernel_layers_, options, [&](const Step& step) {
    options_.progress("checking layers", ++done, kernel_layers_.size());
    Kernel kernel{step.inspection};
    if (const Value& expected = step.inspection.expected) {
      kernel.error = result_.comparators.compare(expected.data, step.actual);
    }
    require_whole_file(step);
    discount(step.layer, kernel.inspection);
    if (kernel.inspection.status == Status::defect) {
      kernel.finding = accuse({*kernels_, step.layer, step.inspection, step.actual});
      faulty_nodes_.insert(step.layer.nodes.begin(), step.layer.nodes.end());
    }
    if (const auto& layout = (*taps_)[step.layer.tensor].layout)
      result_.layouts[step.layer.tensor] = show(layout->order);
    kernel.inspection.expected = {};
    if (options_.target_graph) {
      kernel_results_[step.layer.tensor] = kernel;
      return;
    }
    LayerResult& layer = add_layer(step.layer, step.actual, kernel.inspection);
    layer.own = layer.kernel = kernel.error;
    add_detail(layer, step.inspection.expected.data, step.actual,
               Coding(executed_, step.layer.tensor));
    if (kernel.finding) report(layer, *kernel.finding);
  });
}

void Examination::require_whole_file(const Step& step) const {
  const auto file = observation_.files.find((*taps_)[step.layer.tensor].recorded_name);
  const Value& expected = step.inspection.expected;
  if (file == observation_.files.end() || !expected) return;
  require(step.actual.size() == expected.data.size(), file->second, " holds ", step.actual.size(),
          " ", name_of(step.actual.type()), " values, but its tensor has shape ",
          show(expected.shape()),
          "; it is cut short, from another run, or of another type, which -O net_json would tell");
}

void Examination::discount(const Layer& layer, Inspection& inspection) const {
  const auto unless_worse_than = [&](Status status, const std::string& reason) {
    if (inspection.status > status) return;
    inspection.status = Status::unchecked;
    inspection.note = reason;
  };
  if (options_.quantises_blindly && inspection.status >= Status::inherited) {
    if (const Excess excess = against_8_bit_noise(*kernels_, layer); excess.passes())
      inspection = {Status::ok, excess, inspection.expected,
                    "within what rounding to 8 bits allows"};
  }
  if (diagnosis_.encodings_unknown_ && inspection.status >= Status::inherited) {
    unless_worse_than(Status::defect,
                      "the target is quantised, and its encodings are unknown; give its _net.json, "
                      "or the quantised model as the target model");
  }
  for (const size_t id : layer.nodes) {
    const Node& node = executed_.node(id);
    if (observation_.fallen_back.contains(node.name))
      unless_worse_than(Status::unchecked, observation_.fallen_back.at(node.name));
    if (observation_.opaque.contains(node.outputs[0]) && inspection.status >= Status::inherited)
      unless_worse_than(Status::defect, observation_.opaque.at(node.outputs[0]));
  }
}

void Examination::walk_conversion() {
  options_.progress("comparing the two models", 0, 1);
  conversion_ = std::make_unique<Conversion>(graph_, *kernels_, anchor_map_);
  require(!conversion_->layers().empty() || taps_->tensors().empty(),
          "the target model shares no tensor name with the model; pair them with --map");
  Inheritance inheritance(graph_);
  for (const Layer& cut : conversion_->layers()) {
    options_.progress("comparing the two models", result_.layers.size(),
                      conversion_->layers().size());
    const Tensor actual = source().actual(cut);
    Inspection meaning = conversion_->status_of(cut);
    inheritance.review(cut, actual, meaning);
    LayerResult& layer = add_layer(cut, actual, meaning);
    layer.excess.reset();
    if (meaning.status != Status::unchecked) {
      Arithmetic untracked = source().arithmetic;
      untracked.track = false;
      const Tensor expected = source().replay(cut, untracked).data;
      layer.own = result_.comparators.compare(expected, actual);
      layer.loss = conversion_->loss(cut, expected);
      add_detail(layer, expected, actual,
                 Coding(executed_, conversion_->anchors().at(cut.tensor).tap));
    }
    if (meaning.status == Status::conversion) {
      const Translation translation = conversion_->translate(cut);
      report(layer,
             accuse({source(), cut, translation.inspection, translation.ideal, translation.slack}));
    }
    // Each kernel counts towards the first layer of the user's model whose stretch holds it.
    for (const size_t id : conversion_->stretch(cut).nodes) {
      for (const std::string& name : executed_.node(id).outputs) {
        const auto entry = kernel_results_.extract(name);
        if (entry.empty()) continue;
        const Kernel& kernel = entry.mapped();
        if (kernel.error &&
            (!layer.excess || kernel.inspection.excess.score() >= layer.excess->score())) {
          layer.kernel = kernel.error;
          layer.excess = kernel.inspection.excess;
        }
        if (kernel.finding) report(layer, *kernel.finding);
        if (kernel.inspection.status > layer.status ||
            (layer.note.empty() && layer.status == Status::ok)) {
          layer.status = std::max(layer.status, kernel.inspection.status);
          layer.note = kernel.inspection.note;
        }
      }
    }
  }
  for (const auto& [name, kernel] : kernel_results_) {
    if (kernel.finding)
      result_.doubts.push_back(
          text("the target's tensor '", name, "' is wrong, but belongs to no layer of the model"));
  }
}

LayerResult& Examination::add_layer(const Layer& layer, const Tensor& actual,
                                    const Inspection& inspection) {
  LayerResult& added = result_.layers.emplace_back();
  added.place = place_of(graph_, layer);
  added.status = inspection.status;
  added.note = inspection.note;
  added.shape = actual.shape();
  added.ignored = is_ignored(added.place, options_.ignore);
  if (inspection.status != Status::unchecked) added.excess = inspection.excess;
  if (const Value exact = exact_->value_of(layer.tensor)) {
    const bool replaced = in_reference_.contains(layer.tensor);
    added.total =
        result_.comparators.compare(replaced ? reference_->read(layer.tensor) : exact.data, actual);
    const Statistics& s = added.total->statistics;
    const bool born = s.broken > 0 && s.target_nan + s.target_inf > 0 && !result_.first_non_finite;
    if (born) result_.first_non_finite = added.place;
  } else {
    exact_->replace(layer.tensor, source().input(layer, layer.tensor, {}));
  }
  added.outside = std::ranges::any_of(layer.nodes, [&](size_t id) {
    return diagnosis_.interpreter_.went_outside(graph_.node(id));
  });
  return added;
}

void Examination::add_detail(LayerResult& layer, const Tensor& expected, const Tensor& actual,
                             const Coding& coding) {
  // Each takes a few kilobytes of the report.
  constexpr int kMostDetailed = 400;
  const bool suspect = layer.status != Status::ok || (layer.excess && !layer.excess->passes());
  if (!expected || expected.shape() != actual.shape() || actual.size() == 0) return;
  if (++detailed_.at(suspect ? 1 : 0) > kMostDetailed) return;
  layer.detail = detail_of(expected, actual, suspect);
  if (coding) layer.detail->encoding = coding.summary(expected);
}

void Examination::add_uncovered() {
  for (const std::string& name : graph_.outputs()) {
    if (!graph_.producer(name) || source().taps.tensors().contains(name)) continue;
    const Place place = place_of(graph_, layer_above(graph_, name, source().taps.tensors()));
    result_.layers.push_back({.place = place,
                              .status = Status::unchecked,
                              .note = "the target did not give this output",
                              .ignored = is_ignored(place, options_.ignore)});
  }
}

Tensor Examination::output_of(const Recording& recording, const std::string& name) const {
  const bool converted = conversion_ && conversion_->anchors().contains(name);
  const std::string& tap = converted ? conversion_->anchors().at(name).tap : name;
  const Names names = recording.names();
  const auto recorded = recorded_names_.find(tap);
  if (recorded == recorded_names_.end() ||
      std::ranges::find(names, recorded->second) == names.end())
    return {};
  Tensor tensor = recording.read(recorded->second);
  if (const auto& layout = (*taps_)[tap].layout) tensor = layout->apply(tensor);
  const Coding coding(executed_, tap);
  return converted && coding ? coding.real(Arithmetic().exact(tensor), {}).data : tensor;
}

void Examination::count_agreement(OutputResult& output, const Tensor& ours, const Tensor& theirs) {
  const bool logits = output.name.find("logit") != std::string::npos ||
                      (diagnosis_.step_ && output.name == graph_.outputs().front());
  if (!is_float(ours.type()) || ours.rank() < 2 || ours.dim(-1) < 2 || ours.size() == 0 ||
      ours.shape() != theirs.shape() || !(logits || ours.rank() == 2))
    return;
  output.agreement = agreement(ours, theirs);
  if (!diagnosis_.step_ || !logits || !result_.steps.empty()) return;
  const auto last = [](const Tensor& x) { return x.rank() == 3 ? taken(x, 1, {x.dim(1) - 1}) : x; };
  result_.steps.resize(*diagnosis_.step_ + 1);
  result_.steps.back() = agreement(last(ours), last(theirs));
}

void Examination::compare_outputs() {
  // After a layer that only the target can compute, the reference has followed the tapped run.
  const bool followed =
      std::ranges::any_of(result_.layers, [](const LayerResult& l) { return !l.total; });
  for (const std::string& name : graph_.outputs()) {
    OutputResult& output = result_.outputs.emplace_back(OutputResult{name});
    Value exact = exact_->value_of(name);
    if (!exact || !source().taps.tensors().contains(name)) continue;
    if (in_reference_.contains(name)) exact.data = reference_->read(name);
    exact_outputs_[name] = exact;
    tapped_outputs_[name] = source().taps.read(name, graph_.producer(name).value_or(0));
    const Tensor untapped =
        observation_.untapped ? output_of(*observation_.untapped, name) : Tensor();
    shipped_outputs_[name] = untapped && !followed ? untapped : tapped_outputs_[name];
    const auto [ours, theirs] = comparable(exact, shipped_outputs_[name]);
    output.error = result_.comparators.compare(ours, theirs);
    output.worst_error = relative_l2(output.error->statistics);
    count_agreement(output, ours, theirs);
    output.within_budget = diagnosis_.budget_.value().met_by(*output.error, result_.comparators);
  }
}

}  // namespace layerdiff
