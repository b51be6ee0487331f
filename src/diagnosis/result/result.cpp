#include "diagnosis/result/result.h"

#include <algorithm>
#include <unordered_map>

#include "comparators/metrics.h"
#include "diagnosis/result/task_result.h"

namespace layerdiff {
namespace {

void add_new(Names& to, const Names& from) {
  for (const std::string& line : from) {
    if (std::ranges::find(to, line) == to.end()) to.push_back(line);
  }
}

bool is_open(const LayerResult& layer) {
  return (layer.status == Status::unchecked || layer.status == Status::inherited) && !layer.ignored;
}

/// How bad the worst sample is, as far as merged statistics tell.
std::pair<double, double> badness(const LayerResult& layer) {
  if (layer.excess) return {layer.excess->score(), 0};
  return {-1, layer.total ? max_abs(layer.total->statistics) : 0};
}

void merge_layer(const Comparators& comparators, LayerResult& to, const LayerResult& from,
                 int64_t offset) {
  if (badness(from) > badness(to)) {
    to.excess = from.excess;
    to.shape = from.shape;
    to.worst_sample = from.worst_sample + offset;
    if (from.detail) to.detail = from.detail;
  }
  comparators.merge(to.total, from.total);
  comparators.merge(to.own, from.own);
  comparators.merge(to.kernel, from.kernel);
  if (from.status > to.status || (from.status == to.status && to.note.empty())) to.note = from.note;
  to.status = std::max(to.status, from.status);

  if (to.loss && from.loss) {
    to.loss = {to.loss->weights + from.loss->weights, to.loss->rounding + from.loss->rounding,
               to.loss->clipping + from.loss->clipping};
  }
  to.outside |= from.outside;
  if (to.variant.empty()) to.variant = from.variant;
}

auto position_of(const Finding& finding) { return std::pair(finding.step, finding.place.order); }

/// In graph order, but a model's own loss of precision is no reason to look at a faulty layer
/// later. So it follows the faults, unless it ruins what they read.
void sort_findings(std::vector<Finding>& findings) {
  const bool has_fault = std::ranges::any_of(findings, [](const Finding& f) {
    return f.kind > FindingKind::precision && (!f.fused || f.harmful);
  });
  std::ranges::stable_sort(findings, {}, [&](const Finding& f) {
    const bool ruins = f.cause.id == "overflow" || f.impact.value_or(kInfinity) >= 1;
    return std::pair(has_fault && f.kind == FindingKind::precision && !ruins, position_of(f));
  });
}

void merge_layers(Result& result, const std::vector<LayerResult>& later) {
  std::vector<LayerResult>& layers = result.layers;
  std::unordered_map<std::string, size_t> positions;
  for (size_t i = 0; i < layers.size(); ++i) positions[layers[i].place.tensor] = i;
  for (const LayerResult& layer : later) {
    const auto known = positions.find(layer.place.tensor);
    if (known == positions.end()) {
      layers.push_back(layer);
      layers.back().worst_sample += result.samples;
    } else {
      merge_layer(result.comparators, layers[known->second], layer, result.samples);
    }
  }
  std::ranges::stable_sort(layers, {}, [](const LayerResult& l) { return l.place.order; });
}

/// Of the findings on one tensor, the first of the strongest kind stays.
void merge_findings(Result& result, const std::vector<Finding>& later) {
  FindingKinds strongest = kinds_of(result.findings);
  for (const Finding& finding : later) {
    const auto [known, is_new] = strongest.emplace(finding.place.tensor, finding.kind);
    if (!is_new && known->second >= finding.kind) continue;
    known->second = finding.kind;
    result.findings.push_back(finding);
    result.findings.back().sample += result.samples;
  }
  std::erase_if(result.findings,
                [&](const Finding& f) { return f.kind < strongest.at(f.place.tensor); });
  sort_findings(result.findings);
}

}  // namespace

bool Result::within_budget() const {
  return std::ranges::all_of(outputs, &OutputResult::within_budget);
}

Names Result::all_doubts() const {
  Names all = doubts;
  bool any_number = false;
  for (const OutputResult& output : outputs) {
    if (!output.error) continue;
    const Statistics& s = output.error->statistics;
    any_number |= s.finite > 0 || s.incomparable();
    if (s.count > 0 && s.reference_nan == s.count)
      all.push_back(text("the output '", output.name,
                         "' is all NaN on the reference, so no number ", "of it was compared"));
  }
  if (samples > 0 && !task.budget.empty() && task.tally.empty())
    all.push_back(text("neither side found anything to score, so the budget ", task.budget,
                       " was not tested; give other inputs"));
  const bool says_why = !all.empty() || std::ranges::any_of(layers, is_open);
  if (!outputs.empty() && !any_number && !says_why)
    all.emplace_back("no number of any output was compared: they are empty, infinite or missing");
  return all;
}

const Finding* Result::leading() const {
  if (findings.empty()) return nullptr;
  const auto earliest = std::ranges::min_element(
      findings, {}, [](const Finding& f) { return std::pair(!f.harmful, position_of(f)); });
  return earliest->harmful ? &*earliest : &findings.front();
}

std::optional<double> Result::explained() const {
  std::optional<double> sum;
  for (const Finding& finding : findings) {
    if (finding.share) sum = std::min(sum.value_or(0) + *finding.share, 1.0);
  }
  return sum;
}

std::string Result::verdict() const {
  if (!findings.empty() || !within_budget()) return "divergent";
  const bool earned = samples > 0 && all_doubts().empty() && std::ranges::none_of(layers, is_open);
  return earned ? "match" : "inconclusive";
}

const Finding* Result::finding_at(const std::string& tensor) const {
  const auto found =
      std::ranges::find_if(findings, [&](const Finding& f) { return f.place.tensor == tensor; });
  return found == findings.end() ? nullptr : &*found;
}

void Result::merge(const Result& other) {
  if (!other.layers.empty()) merge_layers(*this, other.layers);
  if (!other.findings.empty()) merge_findings(*this, other.findings);
  if (outputs.empty()) {
    outputs = other.outputs;
  } else {
    for (size_t i = 0; i < std::min(outputs.size(), other.outputs.size()); ++i) {
      if (other.outputs[i].worst_error > outputs[i].worst_error) {
        outputs[i].worst_error = other.outputs[i].worst_error;
        outputs[i].worst_sample = other.outputs[i].worst_sample + samples;
      }
      if (outputs[i].reference_shape == outputs[i].target_shape) {
        outputs[i].reference_shape = other.outputs[i].reference_shape;
        outputs[i].target_shape = other.outputs[i].target_shape;
      }
      comparators.merge(outputs[i].error, other.outputs[i].error);
      outputs[i].agreement.merge(other.outputs[i].agreement);
      outputs[i].within_budget &= other.outputs[i].within_budget;
      outputs[i].within_but_for_task &= other.outputs[i].within_but_for_task;
    }
  }
  steps.resize(std::max(steps.size(), other.steps.size()));
  for (size_t i = 0; i < other.steps.size(); ++i) steps[i].merge(other.steps[i]);
  if (other.first_non_finite &&
      (!first_non_finite || other.first_non_finite->order < first_non_finite->order)) {
    first_non_finite = other.first_non_finite;
  }
  spread = (spread || other.spread) && findings.empty();
  unaligned.insert(other.unaligned.begin(), other.unaligned.end());
  layouts.insert(other.layouts.begin(), other.layouts.end());
  fallen_back.insert(other.fallen_back.begin(), other.fallen_back.end());
  add_new(notes, other.notes);
  add_new(doubts, other.doubts);
  merge_task(*this, other);
  samples += other.samples;
  screened += other.screened;
  target_runs += other.target_runs;
}

}  // namespace layerdiff
