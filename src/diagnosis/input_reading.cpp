#include "diagnosis/input_reading.h"

#include <algorithm>

#include "diagnosis/align/layouts.h"
#include "diagnosis/judge/kernels.h"

namespace layerdiff {
namespace {

/// An input in the wrong layout speaks against a reading more than a failing layer does. Any other
/// mistake with it is explained under this reading, and so counts less.
double weight_of(const std::vector<InputFault>& faults) {
  constexpr double kWrongLayout = 2;
  constexpr double kExplained = 0.5;
  double weight = 0;
  for (const InputFault& fault : faults)
    weight += fault.cause == "layout" || !fault.confirmed ? kWrongLayout : kExplained;
  return weight;
}

/// Each failing layer counts 1, and how far off it is: as it was read, and in its closest layout.
/// So of two readings under which it fails, the one that it resembles wins.
double misfit_of(const Job& job, const Sample& sample) {
  const AlignedSample aligned = align(job, sample, initial_precision(job.options));
  double misfit = weight_of(aligned.input_faults);
  const auto count = [&](const Replayer& /*replayer*/, const KernelCheck& kernel,
                         const Tensor& expected, const Tensor& actual) {
    misfit += weight_of(kernel.input_faults);
    if (!expected || kernel.judgement.status < Status::unchecked) return;
    const auto off = [&](const Tensor& tensor) {
      return std::min(relative_distance(expected, tensor), kUnrelated);
    };
    const auto closest = closest_layout(actual, expected);
    misfit += 1 + off(actual) + off(closest ? closest->apply(actual) : actual);
  };
  judge_kernels(job, sample, aligned, count);
  return misfit;
}

}  // namespace

size_t choose_input_reading(const Job& job, size_t count,
                            const std::function<InputReading(size_t)>& reading) {
  constexpr double kClearlyBetter = 0.02;  // Chosen: well above what rounding adds to a distance.
  size_t best = 0;
  double least = kInfinity;
  for (size_t i = 0; i < count && least > 0; ++i) {
    auto [inputs, observation] = reading(i);
    try {
      const double misfit = misfit_of(job, {std::move(inputs), std::move(observation)});
      if (misfit >= least - kClearlyBetter) continue;
      best = i;
      least = misfit;
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): see below.
      // The files do not fit this reading. If they fit none, the diagnosis says why.
    }
  }
  return best;
}

}  // namespace layerdiff
