#include "diagnosis/attribute/faults.h"

#include <algorithm>
#include <map>
#include <utility>

#include "diagnosis/attribute/accusation.h"
#include "diagnosis/attribute/impact.h"

namespace layerdiff {
namespace {

/// Each impact costs a run of the reference.
constexpr int kMostImpacts = 32;

/// Accuses one suspect after another, and looks for the causes of the first few.
class Accuser {
 public:
  explicit Accuser(const Evidence& evidence) : evidence_(evidence) {}

  Finding accuse_kernel(const KernelCheck& kernel) {
    const Replayer& replayer = *evidence_.checks.target.kernels;
    return accuse({replayer, kernel.layer, with_expected(replayer, kernel.layer, kernel.judgement),
                   replayer.actual(kernel.layer)});
  }

  Finding accuse_conversion(const Layer& layer) {
    const Conversion& conversion = *evidence_.checks.target.conversion;
    const Translation translation = conversion.translate(layer);
    return accuse({conversion.replayer(), layer, translation.judgement, translation.ideal,
                   translation.slack});
  }

 private:
  Finding accuse(const Suspect& suspect) {
    evidence_.job.options.progress("finding causes", 0, 1);
    Finding finding = accusation(evidence_.job, suspect);
    if (!is_news(evidence_, suspect, finding.kind)) return finding;
    finding.where = error_location(suspect);
    if (++explained_ <= kMostExplained) {
      finding.cause = cause_of(finding, suspect);
    } else {
      finding.cause.text = "not looked for: there are earlier findings to settle first";
    }
    return finding;
  }

  const Evidence& evidence_;
  int explained_ = 0;
};

Finding accuse_input(const InputFault& fault) {
  return {.place = {.name = fault.input, .tensor = fault.input, .op = "input"},
          .kind = FindingKind::input,
          .summary = "the target did not get the input that the model got",
          .cause = Cause{fault.cause, fault.text, fault.confirmed}};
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
Accusations accuse_layers(const Evidence& evidence) {
  const LayerChecks& checks = evidence.checks;
  Accuser accuser(evidence);
  Accusations of_kernels;
  for (const KernelCheck& kernel : checks.kernels) {
    const auto position = checks.positions.find(kernel.layer.tensor);
    if (kernel.is_faulty() && position != checks.positions.end())
      of_kernels.emplace(position->second, accuser.accuse_kernel(kernel));
  }
  Accusations accusations;
  for (const size_t position : checks.mistranslated)
    accusations.emplace(position, accuser.accuse_conversion(checks.cuts[position]));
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

std::vector<Finding> with_impacts(const Evidence& evidence, std::vector<Finding> findings) {
  const LayerChecks& checks = evidence.checks;
  if (findings.empty() || checks.outputs.values.empty()) return findings;
  std::map<std::string, Value> exact;
  for (const auto& [name, output] : checks.outputs.values) exact[name] = output.exact;
  const double total = worst_error(exact, checks.outputs);
  const Impacts impacts(checks.target.source(), checks.cuts, exact);
  // Every run carries a faulty input's error, which would hide that of a layer.
  const bool input_is_wrong = findings.front().kind == FindingKind::input;
  int measured = 0;
  for (Finding& finding : findings) {
    if (finding_at(evidence.earlier_findings, finding.place.tensor) != nullptr) continue;
    if (++measured > kMostImpacts) break;
    evidence.job.options.progress("measuring impact", measured, findings.size());
    if (finding.kind == FindingKind::input) {
      finding.impact = impacts.of({});
    } else if (!input_is_wrong) {
      const auto layer = std::ranges::find(checks.cuts, finding.place.tensor, &Layer::tensor);
      finding.impact = impacts.of(std::vector{static_cast<size_t>(layer - checks.cuts.begin())});
      if (total > 0) finding.share = share_of(*finding.impact, total);
    }
  }
  return findings;
}

}  // namespace

Findings blame_faults(const Evidence& evidence) {
  Accusations accusations = accuse_inputs(evidence);
  accusations.merge(accuse_layers(evidence));
  Findings found{.doubts = doubts_about_strays(evidence.checks)};
  for (const auto& [position, finding] : accusations) {
    if (finding.kind != FindingKind::input) {
      found.blame(position, evidence.checks.layers[position], finding);
    } else if (!is_ignored(finding.place, evidence.job.options.ignore)) {
      found.findings.push_back(finding);
    }
  }
  found.findings = with_impacts(evidence, std::move(found.findings));
  return found;
}

}  // namespace layerdiff
