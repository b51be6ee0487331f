#include "diagnosis/promotion.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <deque>
#include <map>
#include <numbers>
#include <queue>
#include <span>

#include "comparators/metrics.h"
#include "comparators/threshold.h"
#include "tensor/blocks.h"
#include "tensor/format.h"

namespace layerdiff {
namespace {

using Order = std::vector<size_t>;

Attempt remembering(const Attempt& attempt) {
  return [attempt, known = std::map<Promoted, Trial>()](const Promoted& promoted) mutable {
    const auto found = known.find(promoted);
    return found != known.end() ? found->second : known[promoted] = attempt(promoted);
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
      constexpr double kLost = 1e-3;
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

/// Takes nodes by impact until the budget is met, then gives back each that can be spared.
Order propose(size_t nodes, const Attempt& attempt, Order order) {
  Ranking ranking(nodes, attempt);
  while (order.size() < nodes && !attempt(set_of(order)).with_margin) {
    const size_t node = ranking.next();
    if (std::ranges::count(order, node) == 0) order.push_back(node);
  }
  for (auto at = std::ssize(order) - 1; at >= 0; --at) {
    Order fewer = order;
    fewer.erase(fewer.begin() + at);
    if (attempt(set_of(fewer)).with_margin) order = fewer;
  }
  return order;
}

/// A real target may keep more precision than its model asks for, so halves of the set are offered
/// back to it. If it spares neither half, it is taken to need what was predicted.
Promoted spare_on_target(const Order& order, const Attempt& measured) {
  Promoted kept = set_of(order);
  const auto most_runs = 2 * std::bit_width(order.size());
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

}  // namespace

void Trial::merge(const Trial& other) {
  error = std::max(error, other.error);
  within_budget &= other.within_budget;
  with_margin &= other.with_margin;
}

Trial try_outputs(const TensorMap& expected, const TensorMap& actual, const std::string& budget) {
  const Comparators comparators;
  const Threshold threshold(budget, comparators);
  Trial trial;
  for (const auto& [name, ours] : expected) {
    const auto found = actual.find(name);
    if (found == actual.end() || found->second.shape() != ours.shape())
      return {kInfinity, false, false};
    const Comparison plain = comparators.compare(ours, found->second);
    const auto further = [](double x, double y) {
      return std::isfinite(y - x) ? x + std::numbers::sqrt2 * (y - x) : y;
    };
    const Comparison worse =
        is_float(ours.type())
            ? comparators.compare(ours, transform(DType::float64, further, ours, found->second))
            : plain;
    trial.merge({std::pow(relative_l2(plain.statistics), 2), threshold.met_by(plain, comparators),
                 threshold.met_by(worse, comparators)});
  }
  return trial;
}

std::optional<Promoted> choose_promoted(size_t nodes, const Attempt& predicted,
                                        const Attempt& measured) {
  const Attempt predict = remembering(predicted);
  const Attempt measure = remembering(measured);
  if (measure({}).within_budget) return Promoted();
  if (nodes == 0) return std::nullopt;
  const Order proposal = propose(nodes, predict, {});
  if (measure(set_of(proposal)).with_margin) return spare_on_target(proposal, measure);

  // The target loses more than its formats explain, so only it can say where.
  const Trial best = measure(all_but(nodes, 0, 0));
  if (!best.within_budget) return std::nullopt;
  const Attempt lenient = [&](const Promoted& promoted) {
    Trial trial = measure(promoted);
    trial.with_margin = best.with_margin ? trial.with_margin : trial.within_budget;
    return trial;
  };
  return set_of(propose(nodes, lenient, proposal));
}

}  // namespace layerdiff
