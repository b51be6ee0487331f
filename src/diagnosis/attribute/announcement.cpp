#include "diagnosis/attribute/announcement.h"

#include <algorithm>

namespace layerdiff {
namespace {

/// If every faulty layer reads an input that we did not see the target get, the blame may yet go to
/// the input.
bool may_be_the_inputs(const Evidence& evidence) {
  const auto is_unseen = [&](const std::string& name) {
    return evidence.job.executed().is_input(name) && !evidence.aligned.known_inputs.contains(name);
  };
  const auto fails_by_itself = [&](const KernelCheck& kernel) {
    return kernel.is_faulty() && std::ranges::none_of(kernel.layer.inputs, is_unseen);
  };
  return std::ranges::any_of(evidence.checks.kernels, &KernelCheck::is_faulty) &&
         std::ranges::none_of(evidence.checks.kernels, fails_by_itself);
}

}  // namespace

void announce_faults(const Evidence& evidence) {
  const Options& options = evidence.job.options;
  if (may_be_the_inputs(evidence)) return;
  for (const LayerResult& layer : evidence.checks.layers) {
    if (layer.status >= Status::conversion && !layer.ignored)
      options.announce(layer.place, name_of(layer.status));
  }
}

void announce(const Job& job, const Findings& found) {
  for (const Finding& finding : found.findings)
    job.options.announce(finding.place, name_of(finding.kind));
}

}  // namespace layerdiff
