#include "diagnosis/align/unnamed.h"

#include "diagnosis/align/pairing.h"

namespace layerdiff {

Taps with_unnamed_taps(const Job& job, const Sample& sample, NameMap named, Names unnamed) {
  const std::vector<Batch>& batches = sample.observation.tapped;
  if (unnamed.empty()) return {sample.inputs, batches, named};
  const Graph& graph = job.executed();
  for (const auto& [name, recorded] : named) unnamed.push_back(recorded);
  const Candidates candidates(
      unnamed, [&](const std::string& name) { return batches.front().recording->read(name); });
  const Pairs pairs =
      without_lookalikes(job.interpreter, graph, sample.inputs, candidates, named,
                         pair_by_values(job.interpreter, graph, sample.inputs, candidates, named));
  for (const auto& [name, partner] : pairs) named[name] = unnamed[partner.position];
  Taps taps(sample.inputs, batches, named);
  for (const auto& [name, partner] : pairs) taps[name].layout = partner.layout;
  return taps;
}

}  // namespace layerdiff
