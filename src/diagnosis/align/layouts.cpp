#include "diagnosis/align/layouts.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "diagnosis/measure/excess.h"
#include "tensor/blocks.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

Ints channel_first_order(int64_t rank) {
  Ints order = iota(rank);
  if (rank > 2) std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return order;
}

Shape without_leading_ones(Shape shape) {
  shape.erase(shape.begin(),
              std::ranges::find_if(shape, [](int64_t extent) { return extent != 1; }));
  return shape;
}

}  // namespace

double relative_distance(const Tensor& wanted, const Tensor& other) {
  if (wanted.shape() != other.shape()) return kInfinity;
  double sum = 0;
  double count = 0;
  each(
      [&](double a, double b) {
        if ((a == 0 && b == 0) || std::max(a, b) <= -kMaskSize || (std::isnan(a) && std::isnan(b)))
          return;
        const double difference = a == b ? 0 : std::abs(a - b) / (std::abs(a) + std::abs(b));
        sum += std::isnan(difference) ? 1 : difference;
        ++count;
      },
      wanted, other);
  return sum / std::max(count, 1.0);
}

bool is_channel_last(const Layout& layout) {
  return layout.order.size() > 2 && layout.order == channel_first_order(std::ssize(layout.order));
}

std::vector<Layout> layouts_where(const Shape& wanted,
                                  const std::function<bool(const Layout&)>& fits) {
  const int64_t rank = std::ssize(wanted);
  std::vector<Ints> orders{iota(rank), channel_first_order(rank)};
  Ints order = iota(rank);
  while (rank <= kLargestPermutedRank && std::ranges::next_permutation(order).found)
    orders.push_back(order);

  std::vector<Layout> layouts;
  std::set<Ints> seen;
  for (const Ints& candidate : orders) {
    const Layout layout{transposed(wanted, inverse(candidate)), candidate};
    if (!fits(layout)) continue;
    Ints moving = inverse(candidate);
    std::erase_if(moving, [&](int64_t axis) { return wanted[axis] == 1; });
    if (seen.insert(moving).second) layouts.push_back(layout);
  }
  return layouts;
}

std::vector<Layout> possible_layouts(const Shape& recorded, const Shape& wanted) {
  if (count_of(recorded) != count_of(wanted)) return {};
  return layouts_where(wanted, [&](const Layout& layout) {
    if (recorded.size() == 1)
      return std::ranges::is_sorted(layout.order) || is_channel_last(layout);
    return without_leading_ones(layout.shape) == without_leading_ones(recorded);
  });
}

std::optional<Layout> closest_layout(const Tensor& recorded, const Tensor& wanted) {
  const std::vector<Layout> layouts = possible_layouts(recorded.shape(), wanted.shape());
  if (layouts.empty()) return std::nullopt;
  return std::ranges::min(
      layouts, {}, [&](const Layout& l) { return relative_distance(wanted, l.apply(recorded)); });
}

}  // namespace layerdiff
