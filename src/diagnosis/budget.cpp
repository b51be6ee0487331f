#include "diagnosis/budget.h"

#include <algorithm>

namespace layerdiff {
namespace {

std::string trimmed(const std::string& part) {
  const size_t first = part.find_first_not_of(' ');
  return first == std::string::npos ? ""
                                    : part.substr(first, part.find_last_not_of(' ') + 1 - first);
}

/// A name may hold commas, so a condition ends at the first comma after its sign.
Names parts_of(const std::string& budget) {
  Names parts;
  for (size_t begin = 0; begin < budget.size();) {
    const size_t sign = budget.find_first_of("<>", begin);
    const size_t end = std::min(budget.find(',', sign), budget.size());
    parts.push_back(budget.substr(begin, end - begin));
    begin = end + 1;
  }
  return parts;
}

/// Null unless the metric is a task's. A comparator of the user's may have taken its name.
const Task* task_scored_by(const std::string& metric, const Comparators& comparators) {
  if (std::ranges::count(comparators.all(), metric, &Comparator::name) > 0) return nullptr;
  const auto found = std::ranges::find(all_tasks(), metric, &Task::metric);
  return found == all_tasks().end() ? nullptr : &*found;
}

Threshold condition_on(const Task& task, const std::string& condition) {
  Threshold threshold(condition, task.higher_is_better);
  // A count or a percentage in place of a share would pass every model, or none.
  const bool tells_apart = threshold.met_by(0) != threshold.met_by(1);
  require(task.kind != Task::Kind::share || tells_apart, task.metric,
          " is a share from 0 to 1, so '", threshold.condition(), "' tells no models apart");
  return threshold;
}

}  // namespace

std::string show(const Conditions& conditions) {
  return list_of(conditions, ", ", &Threshold::condition);
}

Budget::Budget(const Options& options)
    : task(options.task.empty() ? nullptr : &task_named(options.task)) {
  for (const std::string& part : parts_of(options.budget)) {
    const size_t colon = part.rfind(':');
    const bool is_named = colon != std::string::npos;
    const std::string condition = trimmed(is_named ? part.substr(colon + 1) : part);
    const Task* scored = task_scored_by(Threshold::metric_of(condition), options.comparators);
    if (scored == nullptr) {
      Conditions& conditions = is_named ? by_name[trimmed(part.substr(0, colon))] : general;
      conditions.emplace_back(condition, options.comparators);
      continue;
    }
    require(scored == task, "the budget '", condition, "' needs --task ", scored->name);
    require(!is_named, "the budget '", condition,
            "' takes no output's name; choose the task's output with --output");
    on_task.push_back(condition_on(*task, condition));
  }
}

std::string Budget::text() const {
  Names parts;
  for (const Conditions& conditions : {on_task, general}) {
    if (!conditions.empty()) parts.push_back(show(conditions));
  }
  for (const auto& [name, conditions] : by_name) {
    for (const Threshold& threshold : conditions)
      parts.push_back(name + ":" + threshold.condition());
  }
  return list_of(parts, ", ");
}

bool Budget::pools_samples() const {
  if (on_task.empty() || task->kind != Task::Kind::share) return false;
  constexpr double kOneInMany = 1e-9;
  const double nearly_perfect = task->higher_is_better ? 1 - kOneInMany : kOneInMany;
  return met_by({{nearly_perfect}, {1}});
}

bool Budget::met_by(const Tally& tally) const {
  return tally.empty() || std::ranges::all_of(on_task, [&](const Threshold& threshold) {
           return threshold.met_by(task->score(tally));
         });
}

}  // namespace layerdiff
