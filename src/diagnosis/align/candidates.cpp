#include "diagnosis/align/candidates.h"

#include <algorithm>
#include <utility>

#include "diagnosis/align/layouts.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

/// A reshape, and each transposition that gives the wanted shape but for axes of 1.
std::vector<Layout> layouts_between(const Shape& held, const Shape& wanted) {
  if (count_of(held) != count_of(wanted)) return {};
  return layouts_where(wanted, [&](const Layout& layout) {
    return std::ranges::is_sorted(layout.order) || without_ones(layout.shape) == without_ones(held);
  });
}

}  // namespace

Candidates::Candidates(Names names, Read read) : names_(std::move(names)), read_(std::move(read)) {
  for (size_t position = 0; position < names_.size(); ++position) {
    const Tensor tensor = read_(names_[position]);
    if (const auto sketch = sketch_of(tensor))
      by_shape_[tensor.shape()].push_back(
          {position, *sketch, !is_float(tensor.type()), all_finite(tensor)});
  }
}

Tensor Candidates::read(const Partner& partner) const {
  const Tensor tensor = read_(names_[partner.position]);
  return partner.layout ? partner.layout->apply(tensor) : tensor;
}

std::vector<Partner> Candidates::within(double limit, const Tensor& ours,
                                        std::optional<size_t> around) const {
  if (!sketch_of(ours)) return {};
  const bool holds_indices = !is_float(ours.type());
  const bool is_finite = all_finite(ours);
  std::vector<Partner> partners;
  for (const auto& [shape, tensors] : by_shape_) {
    // Chosen: a name slips by a few layers, and trying all would grow with the square of the graph.
    constexpr int64_t kEachWay = 256;
    std::span<const Sketched> tried = tensors;
    if (around) {
      const int64_t at =
          std::ranges::lower_bound(tried, *around, {}, &Sketched::position) - tried.begin();
      tried = tried.first(std::min<int64_t>(at + kEachWay, std::ssize(tried)))
                  .subspan(std::max<int64_t>(at - kEachWay, 0));
    }
    for (const Layout& layout : layouts_between(shape, ours.shape())) {
      const bool moves = !std::ranges::is_sorted(layout.order);
      const auto sketch = sketch_of(moves ? transposed(ours, inverse(layout.order)) : ours);
      if (!sketch) continue;
      for (const Sketched& theirs : tried) {
        Partner partner{.position = theirs.position, .distance = distance(*sketch, theirs.sketch)};
        if (holds_indices != theirs.holds_indices || !(partner.distance < limit)) continue;
        const bool is_unlike =
            (holds_indices && partner.distance > 0) || is_finite != theirs.is_finite;
        if (is_unlike && limit <= kAlike) continue;
        if (moves || shape != ours.shape()) partner.layout = layout;
        partners.push_back(partner);
      }
    }
  }
  std::ranges::sort(partners, is_better);
  return partners;
}

bool is_better(const Partner& a, const Partner& b) {
  // Chosen: well above the scatter between two sketches of the same error.
  constexpr double kClearlyCloser = 4;
  const auto rank = [](const Partner& p) {
    return std::tuple(p.distance * (p.layout ? kClearlyCloser : 1), p.layout.has_value(),
                      p.position);
  };
  return rank(a) < rank(b);
}

}  // namespace layerdiff
