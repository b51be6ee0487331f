// Operators whose result has as many elements as the values decide.

#include <algorithm>
#include <cmath>
#include <span>
#include <tuple>

#include "ops/movement.h"
#include "ops/registry.h"
#include "tensor/interrupt.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

/// The offsets of the elements that are not zero.
Ints non_zeros(const Value& x) {
  if (!is_float(x.type) && is_uncertain(x))
    throw Unsupported("rounding could change the shape of its result; tap its input");
  const std::vector<double> values = x.data.doubles();
  Ints found = iota(std::ssize(values));
  std::erase_if(found, [&](int64_t i) { return values[i] == 0; });
  return found;
}

Values non_zero(const Call& c) {
  const Ints found = non_zeros(c[0]);
  Ints indices;
  for (const int64_t offset : found) {
    allow_interrupt(c[0].rank());
    const Ints index = unravel(offset, c[0].shape());
    indices.insert(indices.end(), index.begin(), index.end());
  }
  return {transposed(reshaped(c.constant(indices), {std::ssize(found), c[0].rank()}), {1, 0})};
}

Value flat_unless_axis(const Call& c) {
  return c.node.has("axis") ? c[0] : reshaped(c[0], {c[0].data.size()});
}

Values compress(const Call& c) {
  return {c.op("Gather", {flat_unless_axis(c), c.constant(non_zeros(c[1]))},
               {{"axis", c.integer("axis", 0)}})};
}

Values unique(const Call& c) {
  const Value x = flat_unless_axis(c);
  const int64_t axis = resolve_axis(c.integer("axis", 0), x.rank());
  const int64_t count = x.dim(axis);
  Ints order = iota(x.rank());
  std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
  const Tensor slices = transposed(x.data, order);
  const std::vector<double> reals = slices.doubles();
  const Ints whole = x.type == DType::int64 ? slices.ints() : Ints(reals.size());
  const int64_t length = count > 0 ? slices.size() / count : 0;
  const auto key = [&](int64_t at) {
    return std::tuple(std::isnan(reals[at]), std::isnan(reals[at]) ? 0 : reals[at], whole[at]);
  };
  const auto is_before = [&](int64_t a, int64_t b) {
    allow_interrupt(1);
    for (int64_t i = 0; i < length; ++i) {
      if (key(a * length + i) != key(b * length + i))
        return key(a * length + i) < key(b * length + i);
    }
    return false;
  };
  Ints sorted = iota(count);
  std::ranges::stable_sort(sorted, is_before);
  using Group = std::span<const int64_t>;  // The places of equal slices, in rising order.
  std::vector<Group> groups;
  for (auto begin = sorted.begin(); begin != sorted.end();) {
    const auto end =
        std::find_if(begin, sorted.end(), [&](int64_t i) { return is_before(*begin, i); });
    groups.emplace_back(begin, end);
    begin = end;
  }
  if (c.integer("sorted", 1) == 0) {
    std::ranges::sort(groups, [](Group a, Group b) {
      allow_interrupt(1);
      return a.front() < b.front();
    });
  }
  Ints firsts;
  Ints counts;
  Ints inverse(count);
  for (const Group places : groups) {
    for (const int64_t place : places) inverse[place] = std::ssize(firsts);
    firsts.push_back(places.front());
    counts.push_back(std::ssize(places));
  }
  return {c.op("Gather", {x, c.constant(firsts)}, {{"axis", axis}}), c.constant(firsts),
          c.constant(inverse), c.constant(counts)};
}

/// In fp32 and in this order, as runtimes have it, since a tie with the threshold is common.
float overlap(const double* a, const double* b, bool centred) {
  float common = 1;
  std::array<float, 2> areas{1, 1};
  for (int d = 0; d < 2; ++d) {
    const auto ends = [&](const double* box) {
      const auto p = static_cast<float>(box[d]);
      const auto q = static_cast<float>(box[d + 2]);
      return centred ? std::pair(p - q / 2, p + q / 2) : std::pair(std::min(p, q), std::max(p, q));
    };
    const auto [a_low, a_high] = ends(a);
    const auto [b_low, b_high] = ends(b);
    common *= std::max(std::min(a_high, b_high) - std::max(a_low, b_low), 0.0F);
    areas[0] *= a_high - a_low;
    areas[1] *= b_high - b_low;
  }
  return common > 0 ? common / (areas[0] + areas[1] - common) : 0;
}

Values suppress(const Call& c) {
  require(c[0].rank() == 3 && c[1].rank() == 3 && c[0].dim(2) == 4 && c[0].dim(0) == c[1].dim(0) &&
              c[0].dim(1) == c[1].dim(2),
          "boxes of shape ", show(c[0].shape()), " do not fit scores of shape ",
          show(c[1].shape()));
  const auto setting = [&](size_t i, double fallback) {
    return c.has(i) && c[i].data.size() > 0 ? c[i].data.at(0) : fallback;
  };
  const std::vector<double> boxes = c[0].data.doubles();
  const std::vector<double> scores = c[1].data.doubles();
  const int64_t count = c[0].dim(1);
  const bool centred = c.integer("center_point_box", 0) != 0;
  const double most = setting(2, 0);
  const double most_overlap = setting(3, 0);
  const double least_score = setting(4, -kInfinity);
  Ints selected;
  for (int64_t row = 0; row < c[1].dim(0) * c[1].dim(1); ++row) {
    const int64_t image = row / c[1].dim(1);
    const auto score = [&](int64_t i) { return scores[row * count + i]; };
    const auto box = [&](int64_t i) { return &boxes[4 * (image * count + i)]; };
    allow_interrupt(count);
    Ints candidates = iota(count);
    std::erase_if(candidates, [&](int64_t i) { return !(score(i) > least_score); });
    std::ranges::stable_sort(candidates, std::greater<>(), score);
    Ints kept;
    for (const int64_t i : candidates) {
      if (static_cast<double>(kept.size()) >= most) break;
      allow_interrupt(std::ssize(kept));
      if (std::ranges::any_of(
              kept, [&](int64_t k) { return overlap(box(i), box(k), centred) > most_overlap; }))
        continue;
      kept.push_back(i);
      selected.insert(selected.end(), {image, row % c[1].dim(1), i});
    }
  }
  return {reshaped(c.constant(selected), {std::ssize(selected) / 3, 3})};
}

}  // namespace

void add_searching(Registry& ops) {
  ops["NonZero"] = non_zero;
  ops["Compress"] = compress;
  ops["Unique"] = unique;
  ops["NonMaxSuppression"] = suppress;
}

}  // namespace layerdiff
