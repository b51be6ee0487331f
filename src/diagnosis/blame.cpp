// Turning measurements into findings.

#include <algorithm>
#include <array>
#include <cmath>

#include "comparators/metrics.h"
#include "diagnosis/examination.h"
#include "diagnosis/fusion.h"
#include "diagnosis/impact.h"
#include "diagnosis/texture.h"

namespace layerdiff {
namespace {

/// Causes and impacts cost runs of the reference, so only the first few findings get them.
constexpr int kMostExplained = 8;

/// Two significant digits, as "2,100".
std::string roughly(double x) {
  if (x < 10 || x >= 1e9) return text(x < 10 ? std::round(10 * x) / 10 : x);
  const double unit = std::pow(10, std::floor(std::log10(x)) - 1);
  std::string digits = std::to_string(std::llround(std::round(x / unit) * unit));
  for (auto at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(at, ",");
  return digits;
}

std::string summarise(const Suspect& suspect) {
  const Excess& excess = suspect.inspection.excess;
  const Value& expected = suspect.inspection.expected;
  switch (excess.mismatch) {
    case Excess::Mismatch::shape: return "the result has the wrong shape";
    case Excess::Mismatch::integers: return "integers differ from the exact result";
    case Excess::Mismatch::non_finite:
      return "the NaN or Inf pattern differs from what its inputs give";
    default: break;
  }
  if (suspect.inspection.status == Status::conversion)
    return "the target model computes something else here";
  if (expected.step) {
    if (excess.step_up + excess.step_down == 0)
      return "its codes are further off than quantisation noise explains";
    return text(excess.step_up, " codes are too high and ", excess.step_down, " too low, of ",
                suspect.actual.size());
  }
  return text("own error is ", roughly(excess.score()), " times what ",
              suspect.replayer.arithmetic.formats.of(expected.type).name, " rounding allows");
}

double squared_error(const Value& reference, const Tensor& target) {
  const auto [ours, theirs] = comparable(reference, target);
  return std::pow(relative_l2(compare(ours, theirs)), 2);
}

}  // namespace

void Examination::blame_input(const InputFault& fault) {
  any_fault_ = true;
  const Place place{fault.input, fault.input, "input", {}, 0};
  if (is_ignored(place, options_.ignore)) return;
  result_.findings.push_back({.place = place,
                              .kind = Status::input,
                              .summary = "the target did not get the input that the model got",
                              .cause = Cause{fault.cause, fault.text, fault.confirmed}});
}

Finding Examination::accuse(const Suspect& suspect) {
  any_fault_ = true;
  Finding finding{.kind = suspect.inspection.status, .summary = summarise(suspect)};
  if (options_.target_is_source) {
    finding.kind = Status::conversion;
    finding.summary = "the export already differs from eager PyTorch here";
    finding.in_export = true;
  }
  const Place place = place_of(suspect.replayer.graph, suspect.layer);
  if (options_.target_graph && &suspect.replayer.graph == &executed_) finding.kernel = place;
  const Finding* known = diagnosis_.result_.finding_at(place.tensor);
  if (is_ignored(place, options_.ignore) || (known != nullptr && known->kind >= finding.kind))
    return finding;
  finding.where = locate_error(with_slack(suspect.inspection.expected, suspect.slack),
                               suspect.actual, suspect.replayer.arithmetic);
  finding.cause =
      ++explained_ <= kMostExplained
          ? explain_fault(suspect)
          : Cause{"unknown", "not looked for: there are earlier findings to settle first"};
  if (finding.in_export && finding.cause.id != "unknown")
    finding.cause.text.insert(0, "in eager PyTorch, ");
  return finding;
}

void Examination::report(LayerResult& layer, Finding finding) {
  layer.status = finding.in_export ? finding.kind : std::max(layer.status, finding.kind);
  if (layer.ignored || result_.finding_at(layer.place.tensor) != nullptr) return;
  finding.place = layer.place;
  result_.findings.push_back(std::move(finding));
}

void Examination::measure_impacts() {
  const Impacts impacts(source(), source_layers(), exact_outputs_);
  double total = 0;
  for (const auto& [name, exact] : exact_outputs_)
    total = std::max(total, squared_error(exact, tapped_outputs_[name]));
  int measured = 0;
  for (Finding& finding : result_.findings) {
    if (exact_outputs_.empty() || diagnosis_.result_.finding_at(finding.place.tensor) != nullptr)
      continue;
    if (++measured > 4 * kMostExplained) break;
    options_.progress("measuring impact", measured, result_.findings.size());
    if (finding.kind == Status::input) {
      finding.impact = impacts.of({});
      continue;
    }
    // The runs would carry a faulty input's error too.
    if (result_.findings.front().kind == Status::input) continue;
    const auto layer = std::ranges::find(source_layers(), finding.place.tensor, &Layer::tensor);
    finding.impact =
        impacts.of(std::vector<size_t>{static_cast<size_t>(layer - source_layers().begin())});
    if (total > 0) finding.share = *finding.impact >= total ? 1 : *finding.impact / total;
  }
}

bool Examination::tapping_changed_the_result() {
  // Two correct runs are about as far from each other as each is from the reference.
  constexpr double kBeyondRounding = 3;
  bool differs = false;
  bool changed = false;
  for (const OutputResult& output : result_.outputs) {
    if (!output.error || identical(tapped_outputs_[output.name], shipped_outputs_[output.name]))
      continue;
    differs = true;
    const Value& exact = exact_outputs_[output.name];
    const auto [ours, tapped] = comparable(exact, tapped_outputs_[output.name]);
    const Statistics between =
        compare(tapped, comparable(exact, shipped_outputs_[output.name]).second);
    const Statistics rounding = compare(ours, tapped);
    const double least = 2 * source().arithmetic.formats.of(exact.type).unit;
    const double usual = any_fault_ ? 8 * least : std::max(relative_l2(rounding), least);
    changed |= !output.within_budget || !(relative_l2(between) <= kBeyondRounding * usual) ||
               (!any_fault_ && max_abs(between) > 2 * kBeyondRounding * max_abs(rounding) &&
                relative_l2(between) > least);
  }
  if (!differs) return false;

  const std::shared_ptr<Recording> again = probe_->run({});
  for (const auto& [name, shipped] : shipped_outputs_) {
    const Tensor second = output_of(*again, name);
    if (!second || identical(shipped, second) ||
        !identical(shipped, output_of(*observation_.untapped, name)))
      continue;
    const Comparison runs = result_.comparators.compare(shipped, second);
    const bool harmless = diagnosis_.budget_.value().met_by(runs, result_.comparators);
    (harmless ? result_.notes : result_.doubts)
        .push_back(text("the target is not deterministic: two runs of '", name, "' ",
                        harmless ? "differ, within the budget" : "differ by more than the budget"));
    if (!harmless) return false;
  }
  return changed;
}

bool Examination::only_untapped_fails() const {
  return !result_.within_budget() && std::ranges::all_of(exact_outputs_, [&](const auto& entry) {
    const auto [ours, theirs] = comparable(entry.second, tapped_outputs_.at(entry.first));
    return diagnosis_.budget_.value().met_by(result_.comparators.compare(ours, theirs),
                                             result_.comparators);
  });
}

void Examination::blame_fusion() {
  options_.progress("searching fused regions", 0, 1);
  const bool only_untapped_fails = this->only_untapped_fails();
  if (std::ranges::any_of(diagnosis_.result_.findings, &Finding::fused)) {
    any_fault_ |= only_untapped_fails;
    return;
  }
  FusionSearch search(*probe_, diagnosis_.interpreter_, diagnosis_.arithmetic_, faulty_nodes_,
                      only_untapped_fails);
  const std::optional<FusedFault> fault = search.find();
  if (!fault) {
    if (only_untapped_fails) {
      any_fault_ = true;
      result_.notes.emplace_back(
          "the outputs miss the budget only without taps, and no sparse set of taps showed where");
    }
    return;
  }
  const Replayer replayer(diagnosis_.interpreter_, executed_, *fault->taps, diagnosis_.arithmetic_);
  const Tensor actual = replayer.actual(fault->layer);
  const Suspect suspect{replayer, fault->layer, fault->inspection, actual};
  explained_ = 0;
  Finding finding = accuse(suspect);
  if (finding.kind != Status::defect) {
    finding.kind = Status::precision;
    finding.cause = explain_loss(suspect, std::nullopt);
    finding.summary = "the fused kernel leaves the range of its format";
  }
  finding.fused = true;
  finding.passes = search.curing_passes();
  finding.impact = 0;
  for (const auto& [name, shipped] : shipped_outputs_) {
    finding.impact = std::max(*finding.impact,
                              std::pow(relative_l2(compare(tapped_outputs_[name], shipped)), 2));
  }

  // The layers of the user's model that end inside the region, or else the one that holds its end.
  NameSet tensors;
  for (const Layer& layer : source_layers()) {
    const NodeIds ids = conversion_ ? conversion_->stretch(layer).nodes : layer.nodes;
    const bool holds_end = std::ranges::binary_search(ids, fault->layer.nodes.back());
    if (holds_end || std::ranges::binary_search(fault->layer.nodes, ids.back()))
      tensors.insert(layer.tensor);
    if (holds_end) finding.place.tensor = layer.tensor;
    if (holds_end) break;
  }
  if (finding.place.tensor.empty()) {
    result_.doubts.push_back(text("the target's tensor '", fault->layer.tensor,
                                  "' is wrong, but belongs to no layer of the model"));
    return;
  }
  NameSet cuts = source().taps.tensors();
  std::erase_if(cuts, [&](const std::string& name) { return tensors.contains(name); });
  finding.place = place_of(graph_, layer_above(graph_, finding.place.tensor, cuts));
  if (is_ignored(finding.place, options_.ignore)) return;
  LayerResult& last = *std::ranges::find(result_.layers, finding.place.tensor,
                                         [](const LayerResult& l) { return l.place.tensor; });
  last.status = finding.kind;
  last.excess = fault->inspection.excess;
  last.kernel = result_.comparators.compare(fault->inspection.expected.data, actual);
  if (!conversion_) last.own = last.kernel;
  last.note = "wrong only while it is fused with the nodes before it";
  result_.findings.push_back(finding);
  if (fault->other_regions > 0)
    result_.notes.push_back(
        text(fault->other_regions,
             " later regions fail too while untapped; check again once the first is mended"));
}

void Examination::blame_precision() {
  std::map<std::string, Value> failing;
  double total = 0;
  for (const OutputResult& output : result_.outputs) {
    if (output.within_budget) continue;
    failing[output.name] = exact_outputs_[output.name];
    total =
        std::max(total, squared_error(exact_outputs_[output.name], tapped_outputs_[output.name]));
  }
  if (total <= diagnosis_.worst_searched_) return;
  diagnosis_.worst_searched_ = total;
  diagnosis_.searched_sample_ = diagnosis_.result_.samples - (diagnosis_.step_ > 0 ? 1 : 0);
  if (reference_ != nullptr) {
    // Own errors are measured against the interpreter, so their shares must be too.
    Run run(diagnosis_.interpreter_, graph_, inputs_);
    double against_interpreter = 0;
    for (auto& [name, exact] : failing) {
      if (const Value own = run.value_of(name)) exact = own;
      against_interpreter =
          std::max(against_interpreter, squared_error(exact, tapped_outputs_[name]));
    }
    if (against_interpreter < total / 4) {
      result_.spread = diagnosis_.step_.has_value();
      result_.notes.emplace_back(
          result_.spread
              ? "most of the error has built up in the cache, over earlier steps"
              : "the target is closer to the interpreter than to the chosen reference: check the "
                "reference as a target");
      return;
    }
  }

  options_.progress("measuring impact", 0, 1);
  // Any small error makes the reference round its later results differently. Where that alone is as
  // large as the error in question, every layer would seem to hold it.
  constexpr double kReferenceNoise = 1e-11;
  const bool drowned =
      (total < kReferenceNoise && diagnosis_.result_.precision != "fp64") ||
      std::ranges::any_of(graph_.nodes(), [&](const Node& node) {
        return is_quantised(node) && !is_dequantiser(node) && !graph_.is_static(node.outputs[0]);
      });
  std::vector<size_t> candidates;
  for (size_t i = 0; i < result_.layers.size(); ++i) {
    const std::optional<Comparison>& own = result_.layers[i].own;
    if (!own || own->statistics.different == 0) continue;
    if (!drowned || result_.layers[i].status != Status::ok) candidates.push_back(i);
  }
  const Impacts impacts(source(), source_layers(), failing);
  std::vector<Impacts::Share> shares = impacts.heavy(candidates, total);
  // A later overflow can dwarf the first one that misses the budget, which is still where it
  // begins.
  int tried = 0;
  for (const size_t index : candidates) {
    if (!shares.empty() && index >= shares.front().layer) break;
    if (result_.layers[index].status != Status::overflow) continue;
    if (++tried > kMostExplained) break;
    bool misses = false;
    const double impact =
        impacts.of(std::array{index}, [&](const Tensor& ours, const Tensor& theirs) {
          misses |= !diagnosis_.budget_.value().met_by(result_.comparators.compare(ours, theirs),
                                                       result_.comparators);
        });
    if (misses) shares.insert(shares.begin(), {index, impact});
  }
  for (const auto& [index, impact] : shares) blame_loss(index, impact, total);
  if (!shares.empty()) return;
  const auto born = std::ranges::find_if(result_.layers, [](const LayerResult& l) {
    return l.total && l.total->statistics.broken > 0;
  });
  if (total == kInfinity && born != result_.layers.end()) {
    report(*born,
           {.kind = Status::precision,
            .summary = "the first NaN or Inf appears here, rightly for its inputs",
            .cause =
                Cause{"unknown",
                      "the rounding of several earlier layers takes its input out of its domain"}});
  } else {
    result_.spread = true;
  }
}

void Examination::blame_loss(size_t index, double impact, double total) {
  LayerResult& layer = result_.layers[index];
  const Layer& cut = source_layers()[index];
  const Tensor actual = source().actual(cut);
  Inspection inspection = inspect(source(), cut, source().replay(cut, source().arithmetic), actual);
  if (layer.status == Status::overflow || layer.status == Status::underflow) {
    inspection.status = layer.status;
    inspection.note = layer.note;
  }
  const double share = impact >= total ? 1 : impact / total;
  report(layer, {.kind = Status::precision,
                 .summary = text(layer.status == Status::unchecked
                                     ? "this layer"
                                     : "its kernel is right for the format, but it",
                                 share < 0.005 ? " alone breaks the budget"
                                               : text(" holds ", std::lround(100 * share),
                                                      "% of the squared output error")),
                 .cause = explain_loss({source(), cut, inspection, actual}, layer.loss),
                 .where = locate_error(inspection.expected, actual, source().arithmetic),
                 .impact = impact,
                 .share = share});
}

}  // namespace layerdiff
