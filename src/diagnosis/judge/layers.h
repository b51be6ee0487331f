// The second stage: each layer against its allowance, and each output against its budget.
#pragma once

#include <map>
#include <vector>

#include "diagnosis/judge/kernels.h"
#include "diagnosis/judge/outputs.h"

namespace layerdiff {

/// All that was measured on one sample. It must not outlive the job.
struct LayerChecks {
  TargetRun target;
  std::vector<KernelCheck> kernels;  ///< The layers of the graph that the target ran.
  std::vector<Layer> cuts;           ///< The layers of the user's graph.
  std::vector<LayerResult> layers;   ///< One for each of `cuts`.
  /// For a kernel's tensor, the position of the layer that it counts towards, if there is one.
  std::map<std::string, size_t> positions;
  std::vector<size_t>
      mistranslated;  ///< The layers that mean something else in the target's graph.
  OutputChecks outputs;
};

LayerChecks judge(const Job& job, const Sample& sample, const AlignedSample& aligned);

}  // namespace layerdiff
