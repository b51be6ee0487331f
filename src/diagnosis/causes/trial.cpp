#include "diagnosis/causes/trial.h"

#include <algorithm>
#include <cmath>

#include "diagnosis/acquire/halving.h"

namespace layerdiff {

std::optional<TensorMap> RemedyJudge::outputs_of(const Recording& run) const {
  if (judge_.exact().empty()) return std::nullopt;
  const Names given = run.names();
  TensorMap outputs;
  for (const auto& [name, ours] : judge_.exact()) {
    if (std::ranges::count(given, name) == 0) return std::nullopt;
    outputs[name] = run.read(name);
    if (is_float(ours.type) != is_float(outputs[name].type())) return std::nullopt;
  }
  return outputs;
}

std::optional<bool> RemedyJudge::within_budget(const Recording& run) const {
  const std::optional<TensorMap> outputs = outputs_of(run);
  if (!outputs) return std::nullopt;
  return judge_.missed(judge_.exact(), *outputs).empty();
}

double RemedyJudge::worst_sqnr_db(const Recording& run) const {
  const std::optional<TensorMap> outputs = outputs_of(run);
  return outputs ? -10 * std::log10(judge_.worst_error(judge_.exact(), *outputs)) : -kInfinity;
}

RemedyTrial RemedyJudge::judge(const Recording& before, const Recording& after) const {
  // A little under the 1.25 dB that go with the least share for which a layer is blamed.
  constexpr double kLeastGainDb = 1;
  RemedyTrial trial{worst_sqnr_db(before), worst_sqnr_db(after),
                    within_budget(after).value_or(false)};
  // Below 0 dB the error is larger than the signal, and one such output is no better than another.
  trial.helped =
      trial.cured || trial.sqnr_db_after > std::max(trial.sqnr_db_before + kLeastGainDb, 0.0);
  return trial;
}

Names passes_that_fail(Probe& probe) {
  const auto runs_without = [&](const Names& disabled) {
    try {
      probe.run({}, disabled);
      return true;
    } catch (const TargetError&) {
      return false;
    }
  };
  const Names passes = probe.backend.passes();
  if (passes.empty() || runs_without({})) return {};
  return fewest_to_disable(passes, runs_without);
}

}  // namespace layerdiff
