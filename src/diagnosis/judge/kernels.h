// Judging the target's kernels, on the graph that it ran.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "diagnosis/align/align.h"
#include "diagnosis/judge/judgement.h"

namespace layerdiff {

/// One layer of the graph that the target ran.
struct KernelCheck {
  Layer layer;
  Judgement judgement;  ///< Without its tensor.
  std::optional<Comparison> error;
  std::vector<InputFault> input_faults;  ///< Those that this layer brought to light.

  [[nodiscard]] bool is_faulty() const { return judgement.status == Status::defect; }
};

struct KernelChecks {
  std::shared_ptr<const Replayer> replayer;  ///< With all that was learnt of the taps.
  std::vector<KernelCheck> checks;           ///< In execution order.
};

/// Sees each check while its tensors are still in memory.
using KernelWatcher = std::function<void(const Replayer&, const KernelCheck&,
                                         const Tensor& expected, const Tensor& actual)>;

KernelChecks judge_kernels(const Job& job, const Sample& sample, const AlignedSample& aligned,
                           const KernelWatcher& watch = {});

}  // namespace layerdiff
