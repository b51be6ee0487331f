#include "diagnosis/attribute/faults.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "diagnosis/attribute/accusation.h"
#include "diagnosis/attribute/impact.h"
#include "diagnosis/judge/layer_format.h"

namespace layerdiff {
namespace {

/// Each impact costs a run of the reference.
constexpr size_t kMostImpacts = 32;

/// What one faulty layer does to the outputs.
struct Effect {
  double impact = 0;
  std::optional<double> share;
  bool harmful = false;
};

/// By the position of the layer.
using Effects = std::map<size_t, Effect>;

Impacts impacts_in(const LayerChecks& checks) {
  const OutputJudge& judge = *checks.outputs.judge;
  return {checks.target.source(), checks.cuts, judge, judge.exact()};
}

/// The faulty layers that are neither ignored nor known from an earlier sample.
std::vector<size_t> new_faults(const Evidence& evidence) {
  std::vector<size_t> positions;
  for (size_t i = 0; i < evidence.checks.layers.size(); ++i) {
    const LayerResult& layer = evidence.checks.layers[i];
    const auto known = evidence.earlier.find(layer.place.tensor);
    const bool is_new = known == evidence.earlier.end() || status_of(known->second) < layer.status;
    if (layer.status >= Status::conversion && !layer.ignored && is_new) positions.push_back(i);
  }
  return positions;
}

/// Measures the first faults one by one. If none of them does harm, halving looks among the rest.
void measure_effects(const Evidence& evidence, Effects& effects) {
  const LayerChecks& checks = evidence.checks;
  // Every run carries a faulty input's error, which would hide that of a layer.
  if (checks.outputs.values.empty() || evidence.has_input_fault()) return;
  std::vector<size_t> positions = new_faults(evidence);
  if (positions.empty()) return;
  const Impacts impacts = impacts_in(checks);
  const double total = evidence.judge().worst_error(impacts.exact(), checks.outputs.tapped());
  const bool outputs_suffer = !checks.outputs.within_budget();

  bool any_harmful = false;
  const size_t count = std::min(positions.size(), kMostImpacts);
  for (const size_t position : std::span(positions).first(count)) {
    evidence.job.options.progress("measuring impact", effects.size(), count);
    const auto [impact, breaks_budget] = impacts.harm_of(std::array{position});
    Effect& effect = effects[position] = {impact};
    if (total > 0) effect.share = share_of(impact, total);
    effect.harmful = breaks_budget || (outputs_suffer && effect.share >= kBlamedShare);
    any_harmful |= effect.harmful;
  }
  if (any_harmful || !outputs_suffer || total == 0) return;
  positions.erase(positions.begin(), positions.begin() + static_cast<int64_t>(count));
  for (const auto& [position, impact] : impacts.heavy(evidence.job, positions, total))
    effects[position] = {impact, share_of(impact, total), true};
}

/// Accuses one suspect after another. It looks for the causes of the first few, of the first of
/// each operator, and of the first that does harm.
class Accuser {
 public:
  Accuser(const Evidence& evidence, const Effects& effects)
      : evidence_(evidence),
        effects_(effects),
        faults_(evidence.checks.mistranslated.size() +
                std::ranges::count_if(evidence.checks.kernels, &KernelCheck::is_faulty)) {}

  Finding accuse_kernel(const KernelCheck& kernel, size_t position) {
    const Replayer& replayer = replayer_of(kernel.judgement);
    const Suspect suspect{replayer, kernel.layer, kernel.judgement, replayer.actual(kernel.layer)};
    try {
      return accuse({replayer, kernel.layer,
                     with_expected(replayer, kernel.layer, kernel.judgement), suspect.actual},
                    position);
    } catch (const OutOfTime&) {
      return accuse(suspect, position, false);
    }
  }

  Finding accuse_conversion(size_t position) {
    const Layer& layer = evidence_.checks.cuts[position];
    const Conversion& conversion = *evidence_.checks.target.conversion;
    const Replayer& replayer = conversion.replayer();
    try {
      const Translation translation = conversion.translate(layer);
      return accuse({replayer, layer, translation.judgement, translation.ideal, translation.slack},
                    position);
    } catch (const OutOfTime&) {
      return accuse({replayer, layer, conversion.status_of(layer), replayer.actual(layer)},
                    position, false);
    }
  }

 private:
  /// A copy takes as long as a walk of the graph, so one serves all the layers that need it.
  const Replayer& replayer_of(const Judgement& judgement) {
    const Replayer& plain = *evidence_.checks.target.kernels;
    if (!judgement.as_declared) return plain;
    if (!as_declared_) as_declared_.emplace(replayer_for(plain, judgement));
    return *as_declared_;
  }

  /// Without time, the suspect has no replay to compare with.
  Finding accuse(const Suspect& suspect, size_t position, bool has_time = true) {
    evidence_.job.options.progress("finding causes", accused_++, faults_);
    Finding finding = accusation(evidence_.job, suspect);
    if (const auto effect = effects_.find(position); effect != effects_.end()) {
      finding.impact = effect->second.impact;
      finding.share = effect->second.share;
      finding.harmful = effect->second.harmful;
    }
    if (!is_news(evidence_, suspect, finding.kind)) return finding;
    if (!has_time) {
      finding.cause.text = kNoTimeForCause;
      return finding;
    }
    finding.where = error_location(suspect);
    const bool new_operator =
        operators_.insert(evidence_.checks.layers[position].place.op).second &&
        std::ssize(operators_) <= kMostExplained;
    const bool first_harm = finding.harmful && !std::exchange(met_harm_, true);
    if (++explained_ <= kMostExplained || new_operator || first_harm) {
      finding.cause = cause_of(finding, suspect);
    } else {
      finding.cause.text = "not looked for: there are earlier findings to settle first";
    }
    return finding;
  }

  const Evidence& evidence_;
  const Effects& effects_;
  size_t faults_;
  size_t accused_ = 0;
  std::optional<Replayer> as_declared_;
  int explained_ = 0;
  NameSet operators_;
  bool met_harm_ = false;
};

Finding accuse_input(const InputFault& fault) {
  return {.place = {.name = fault.input, .tensor = fault.input, .op = "input"},
          .kind = FindingKind::input,
          .summary = "the target did not get the input that the model got",
          .cause = Cause{fault.cause, fault.text, fault.confirmed},
          .harmful = true};
}

/// By the position of the layer. At one position, they stay in the order in which they were added.
using Accusations = std::multimap<size_t, Finding>;

/// An input's finding stands before the layer that brought it to light.
Accusations accuse_inputs(const Evidence& evidence) {
  const LayerChecks& checks = evidence.checks;
  Accusations accusations;
  for (const InputFault& fault : evidence.aligned.input_faults)
    accusations.emplace(0, accuse_input(fault));
  for (const KernelCheck& kernel : checks.kernels) {
    for (const InputFault& fault : kernel.input_faults) {
      // All kernels of a converted model are judged before its first layer.
      const size_t position =
          evidence.job.converted() ? 0 : checks.positions.at(kernel.layer.tensor);
      accusations.emplace(position, accuse_input(fault));
    }
  }
  return accusations;
}

/// Kernels are the first to get their causes, but on one layer the conversion is the one reported.
Accusations accuse_layers(const Evidence& evidence, const Effects& effects) {
  const LayerChecks& checks = evidence.checks;
  Accuser accuser(evidence, effects);
  Accusations of_kernels;
  for (const KernelCheck& kernel : checks.kernels) {
    const auto position = checks.positions.find(kernel.layer.tensor);
    if (kernel.is_faulty() && position != checks.positions.end())
      of_kernels.emplace(position->second, accuser.accuse_kernel(kernel, position->second));
  }
  Accusations accusations;
  for (const size_t position : checks.mistranslated)
    accusations.emplace(position, accuser.accuse_conversion(position));
  accusations.merge(of_kernels);
  return accusations;
}

Names doubts_about_strays(const LayerChecks& checks) {
  NameSet strays;
  for (const KernelCheck& kernel : checks.kernels) {
    if (kernel.is_faulty() && !checks.positions.contains(kernel.layer.tensor))
      strays.insert(kernel.layer.tensor);
  }
  Names doubts;
  for (const std::string& tensor : strays) doubts.push_back(doubt_about_stray(tensor));
  return doubts;
}

/// The output error of a run from the inputs that the target had.
std::optional<double> impact_of_inputs(const LayerChecks& checks) {
  if (checks.outputs.values.empty()) return std::nullopt;
  try {
    return impacts_in(checks).of({});
  } catch (const OutOfTime&) {
    return std::nullopt;
  }
}

}  // namespace

Findings blame_faults(const Evidence& evidence) {
  Findings found{.doubts = doubts_about_strays(evidence.checks)};
  Effects effects;
  try {
    measure_effects(evidence, effects);
  } catch (const OutOfTime&) {
    found.notes.push_back(cut_short("every finding's impact was measured"));
  }
  Accusations accusations = accuse_inputs(evidence);
  accusations.merge(accuse_layers(evidence, effects));
  for (const auto& [position, finding] : accusations) {
    if (finding.kind != FindingKind::input) {
      found.blame(position, evidence.checks.layers[position], finding);
    } else if (!evidence.job.ignores(finding.place)) {
      found.findings.push_back(finding);
      if (!evidence.earlier.contains(finding.place.tensor))
        found.findings.back().impact = impact_of_inputs(evidence.checks);
    }
  }
  return found;
}

}  // namespace layerdiff
