#include "tuning/trial.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "tensor/blocks.h"

namespace layerdiff {
namespace {

Trial::Standing standing_of(const OutputJudge& judge, const TensorMap& run) {
  const bool but_for_task = std::ranges::all_of(judge.exact(), [&](const auto& output) {
    const auto& [name, ours] = output;
    return run.contains(name) && judge.meets(name, ours, run.at(name));
  });
  return {but_for_task, judge.score(run).value_or(Scored()).tally};
}

TensorMap with_twice_the_error(const Outputs& exact, TensorMap run) {
  const auto further = [](double x, double y) {
    return std::isfinite(y - x) ? x + std::numbers::sqrt2 * (y - x) : y;
  };
  for (const auto& [name, ours] : exact) {
    if (run.contains(name) && is_float(ours.type) && run[name].shape() == ours.shape())
      run[name] = transform(DType::float64, further, ours.data, run[name]);
  }
  return run;
}

bool meets(const Budget& budget, const Trial::Standing& standing) {
  return standing.but_for_task && budget.met_by(standing.tally);
}

}  // namespace

void Trial::merge(const Trial& other) {
  error = std::max(error, other.error);
  within_budget &= other.within_budget;
  with_margin &= other.with_margin;
  if (!other.budget) return;
  budget = other.budget;
  for (const auto side : {&Trial::plain, &Trial::with_more_error}) {
    (this->*side).but_for_task &= (other.*side).but_for_task;
    (this->*side).tally.merge((other.*side).tally);
  }
  within_budget = meets(*budget, plain);
  with_margin = within_budget && meets(*budget, with_more_error);
}

Trial try_outputs(const OutputJudge& judge, const TensorMap& actual) {
  const Outputs& exact = judge.exact();
  const auto is_given = [&](const auto& output) { return actual.contains(output.first); };
  Trial trial{
      .error = std::ranges::all_of(exact, is_given) ? judge.worst_error(exact, actual) : kInfinity,
      .plain = standing_of(judge, actual),
      .with_more_error = standing_of(judge, with_twice_the_error(exact, actual))};
  trial.within_budget = meets(judge.budget(), trial.plain);
  trial.with_margin = trial.within_budget && meets(judge.budget(), trial.with_more_error);
  if (judge.budget().task != nullptr) trial.budget = std::make_shared<Budget>(judge.budget());
  return trial;
}

bool all_meet(const TensorMap& expected, const TensorMap& actual, const std::string& condition) {
  const Comparators comparators;
  const Threshold threshold(condition, comparators);
  return std::ranges::all_of(expected, [&](const auto& entry) {
    const auto& [name, ours] = entry;
    return actual.contains(name) &&
           threshold.met_by(comparators.compare(ours, actual.at(name)), comparators);
  });
}

}  // namespace layerdiff
