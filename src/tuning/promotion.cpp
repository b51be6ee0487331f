#include "tuning/promotion.h"

#include <algorithm>
#include <bit>
#include <deque>
#include <queue>
#include <span>

namespace layerdiff {
namespace {

using Order = std::vector<size_t>;

using Attempt = std::function<Trial(const Promoted&)>;

/// Stops at the first sample that misses the budget.
Attempt on_samples(const Runner& runner, const Order& samples) {
  return [&runner, samples](const Promoted& promoted) {
    Trial trial;
    for (size_t i = 0; i < samples.size() && trial.within_budget; ++i)
      trial.merge(runner(promoted, samples[i]));
    return trial;
  };
}

Promoted all_but(size_t nodes, size_t begin, size_t end) {
  Promoted promoted;
  for (size_t i = 0; i < nodes; ++i) {
    if (i < begin || i >= end) promoted.insert(i);
  }
  return promoted;
}

Promoted set_of(const Order& order) { return {order.begin(), order.end()}; }

/// Hands out the nodes by falling impact. A stretch of nodes is halved only once it is the most
/// harmful one left, so harmless stretches cost one run each.
class Ranking {
 public:
  Ranking(size_t nodes, const Attempt& attempt) : nodes_(nodes), attempt_(attempt) {
    stretches_.push({impact(0, nodes), 0, nodes});
  }

  /// There must be one left.
  size_t next() {
    while (true) {
      const Stretch top = stretches_.top();
      stretches_.pop();
      if (top.end - top.begin == 1) return top.begin;
      const size_t middle = (top.begin + top.end) / 2;
      double first = impact(top.begin, middle);
      double second = impact(middle, top.end);
      // The harm takes both halves, as when one makes an infinity and the other a NaN of it.
      constexpr double kLost = 1e-3;  // Chosen.
      if (first + second < kLost * top.impact) first = second = top.impact;
      stretches_.push({first, top.begin, middle});
      stretches_.push({second, middle, top.end});
    }
  }

 private:
  struct Stretch {
    double impact;
    size_t begin;
    size_t end;

    bool operator<(const Stretch& other) const {
      return std::pair(impact, other.begin) < std::pair(other.impact, begin);
    }
  };

  [[nodiscard]] double impact(size_t begin, size_t end) const {
    return attempt_(all_but(nodes_, begin, end)).error;
  }

  size_t nodes_;
  const Attempt& attempt_;
  std::priority_queue<Stretch> stretches_;
};

/// Takes nodes by their impact on `ranked` until `judged` passes, then gives back each that can be
/// spared.
Order extend(size_t nodes, const Attempt& ranked, const Attempt& judged, Order order) {
  const Attempt remaining = [&ranked, taken = order](Promoted promoted) {
    promoted.insert(taken.begin(), taken.end());
    return ranked(promoted);
  };
  Ranking ranking(nodes, remaining);
  while (order.size() < nodes && !judged(set_of(order)).with_margin) {
    const size_t node = ranking.next();
    if (std::ranges::count(order, node) == 0) order.push_back(node);
  }
  for (auto at = std::ssize(order) - 1; at >= 0; --at) {
    Order fewer = order;
    fewer.erase(fewer.begin() + at);
    if (judged(set_of(fewer)).with_margin) order = std::move(fewer);
  }
  return order;
}

/// Only the samples that the set so far fails take part in the search.
Order propose(size_t nodes, const Order& samples, const Runner& runner, Order order) {
  Order shown;
  while (true) {
    const auto failing = std::ranges::find_if(samples, [&](size_t sample) {
      return std::ranges::count(shown, sample) == 0 && !runner(set_of(order), sample).with_margin;
    });
    if (failing == samples.end()) return order;
    shown.insert(shown.begin(), *failing);
    order = extend(nodes, on_samples(runner, {*failing}), on_samples(runner, shown), order);
  }
}

/// A real target may keep more precision than its model asks for, so halves of the set are offered
/// back to it. If it spares neither half, it is taken to need what was predicted.
Promoted spare_on_target(const Order& order, const Attempt& measured) {
  Promoted kept = set_of(order);
  const size_t most_runs = 2 * std::bit_width(order.size());
  std::deque<std::span<const size_t>> groups;
  const auto halve = [&](std::span<const size_t> group) {
    if (group.size() > 1)
      groups.insert(groups.end(), {group.subspan(group.size() / 2), group.first(group.size() / 2)});
  };
  halve(order);
  for (size_t runs = 0; !groups.empty() && runs < most_runs; ++runs, groups.pop_front()) {
    if (runs == 2 && kept.size() == order.size()) break;
    Promoted fewer = kept;
    for (const size_t node : groups.front()) fewer.erase(node);
    if (measured(fewer).with_margin) {
      kept = fewer;
    } else {
      halve(groups.front());
    }
  }
  return kept;
}

Order first_numbers(size_t count) {
  Order order(count);
  for (size_t i = 0; i < count; ++i) order[i] = i;
  return order;
}

}  // namespace

std::optional<Promoted> choose_promoted(size_t nodes, size_t samples, const Runner& predicted,
                                        const Runner& measured) {
  Order worst_first = first_numbers(samples);
  const Attempt on_target = [&](const Promoted& promoted) {
    return on_samples(measured, worst_first)(promoted);
  };
  if (on_target({}).within_budget) return Promoted();
  if (nodes == 0) return std::nullopt;
  std::ranges::stable_sort(worst_first, std::greater<>(),
                           [&](size_t sample) { return measured({}, sample).error; });

  // A target that computes in more precision than its model says has other troubles than predicted.
  constexpr double kFarBetter = 100;  // Chosen: 20 dB.
  Order proposal;
  const double before = measured({}, worst_first[0]).error;
  if (predicted({}, worst_first[0]).error <= kFarBetter * before) {
    proposal = propose(nodes, worst_first, predicted, {});
    const Trial trial = on_target(set_of(proposal));
    if (trial.with_margin) return spare_on_target(proposal, on_target);
    if (trial.error > before) proposal.clear();
  }

  // The formats do not explain the target's loss, so only it can say where that is.
  const Trial best = on_target(all_but(nodes, 0, 0));
  if (!best.within_budget) return std::nullopt;
  const Runner lenient = [&](const Promoted& promoted, size_t sample) {
    Trial trial = measured(promoted, sample);
    trial.with_margin = best.with_margin ? trial.with_margin : trial.within_budget;
    return trial;
  };
  return set_of(propose(nodes, worst_first, lenient, proposal));
}

std::optional<Promoted> choose_raised(size_t nodes, size_t samples, const Runner& predicted,
                                      const Runner& measured) {
  const Order all = first_numbers(samples);
  const Attempt on_target = on_samples(measured, all);
  if (on_target({}).within_budget) return Promoted();
  Promoted proposal = set_of(propose(nodes, all, predicted, {}));
  if (on_target(proposal).within_budget) return proposal;
  return choose_promoted(nodes, samples, predicted, measured);
}

Order most_harmful(size_t nodes, size_t count, size_t sample, const Runner& predicted) {
  const Attempt attempt = on_samples(predicted, {sample});
  Ranking ranking(nodes, attempt);
  Order order(std::min(count, nodes));
  for (size_t& node : order) node = ranking.next();
  return order;
}

}  // namespace layerdiff
