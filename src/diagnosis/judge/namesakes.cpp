#include "diagnosis/judge/namesakes.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "diagnosis/align/likeness.h"
#include "diagnosis/judge/open_layouts.h"

namespace layerdiff {
namespace {

bool is_in_doubt(const KernelCheck& kernel) { return kernel.judgement.status >= Status::unchecked; }

/// The failing taps that a later layer can speak for. An output is what ships, so its name holds.
Names doubted_taps(const Graph& graph, const LayerChecks& checks) {
  NameSet read;
  for (const KernelCheck& kernel : checks.kernels)
    read.insert(kernel.layer.inputs.begin(), kernel.layer.inputs.end());
  Names taps;
  for (const KernelCheck& kernel : checks.kernels) {
    const std::string& tap = kernel.layer.tensor;
    if (is_in_doubt(kernel) && read.contains(tap) && !graph.is_output(tap)) taps.push_back(tap);
  }
  return taps;
}

/// The tensors without a tap that lie inside a failing layer.
NameSet inside_failures(const Graph& graph, const LayerChecks& checks) {
  NameSet tensors;
  for (const KernelCheck& kernel : checks.kernels) {
    if (!is_in_doubt(kernel)) continue;
    for (const size_t id : kernel.layer.nodes) {
      for (const std::string& name : graph.node(id).outputs) {
        if (!checks.target.kernels->taps.tensors().contains(name)) tensors.insert(name);
      }
    }
  }
  return tensors;
}

/// The sample judged without the taps whose layouts decide the blame. Nothing if it has none.
std::optional<JudgedSample> without_open_taps(const Job& job, const Sample& sample,
                                              JudgedSample judged) {
  if (!holds_any_channel_last(judged.checks)) return std::nullopt;
  NameSet open = taps_with_two_readings(judged.checks);
  if (open.empty()) return std::nullopt;
  judged.aligned.notes.push_back(
      text("the layout of '", *open.begin(), "' is not recorded, and ",
           "the layers before and after it disagree on it, so they are judged as one"));
  while (!open.empty()) {
    for (const std::string& name : open) judged.aligned.taps.drop(name);
    judged.checks = judge(job, sample, judged.aligned);
    open = taps_with_two_readings(judged.checks);
  }
  return judged;
}

}  // namespace

JudgedSample judge_by_values(const Job& job, const Sample& sample, const AlignedSample& by_name) {
  JudgedSample named{by_name, judge(job, sample, by_name)};
  if (sample.is_live() || sample.observation.verbatim ||
      std::ranges::none_of(named.checks.kernels, &KernelCheck::is_faulty))
    return named;
  if (auto joined = without_open_taps(job, sample, named)) return std::move(*joined);
  const Graph& graph = job.executed();
  NameMap holds = misnamed_taps(*named.checks.target.kernels, doubted_taps(graph, named.checks));
  while (!holds.empty()) {
    const AlignedSample by_value = with_renamed_taps(sample, by_name, holds);
    JudgedSample renamed{by_value, judge(job, sample, by_value)};
    // A kernel that skips its work also gives another tensor's values: its input's. But the layers
    // below have read those, so they fail without that tap, and it gets its name back.
    const NameSet needed = inside_failures(graph, renamed.checks);
    if (std::erase_if(holds, [&](const auto& tap) { return needed.contains(tap.first); }) > 0)
      continue;
    if (std::ranges::count_if(renamed.checks.kernels, is_in_doubt) <
        std::ranges::count_if(named.checks.kernels, is_in_doubt))
      return renamed;
    break;
  }
  return named;
}

}  // namespace layerdiff
