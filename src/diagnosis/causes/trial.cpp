#include "diagnosis/causes/trial.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "comparators/metrics.h"
#include "diagnosis/acquire/halving.h"

namespace layerdiff {

RemedyJudge::RemedyJudge(TensorMap expected, std::string budget, Comparators comparators)
    : expected_(std::move(expected)),
      budget_(std::move(budget)),
      comparators_(std::move(comparators)) {}

std::optional<bool> RemedyJudge::within_budget(const Recording& run) const {
  if (expected_.empty()) return std::nullopt;
  const Budget budget(budget_, comparators_);
  const Names given = run.names();
  bool within = true;
  for (const auto& [name, ours] : expected_) {
    if (std::ranges::count(given, name) == 0) return std::nullopt;
    const Tensor theirs = run.read(name);
    if (is_float(ours.type()) != is_float(theirs.type())) return std::nullopt;
    within &= budget.met_by(ours, theirs);
  }
  return within;
}

double RemedyJudge::worst_sqnr_db(const Recording& run) const {
  if (!within_budget(run).has_value()) return -kInfinity;
  double worst = 0;
  for (const auto& [name, ours] : expected_) {
    const double error = relative_l2(compare(ours, run.read(name)));
    worst = std::isnan(error) ? kInfinity : std::max(worst, error);
  }
  return -20 * std::log10(worst);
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
