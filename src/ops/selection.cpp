// Operators that pick indices by comparing values.

#include <algorithm>
#include <cmath>

#include "ops/movement.h"
#include "ops/registry.h"
#include "ops/rows.h"
#include "tensor/interrupt.h"

namespace layerdiff {
namespace {

struct Ranking {
  int64_t axis;
  int64_t count;
  bool largest;
  bool last_wins_ties;
};

/// The first `count` values of each row, and their indices.
Values top(const Call& c, const Ranking& ranking) {
  Ints order = iota(c[0].rank());
  std::swap(order[ranking.axis], order.back());
  const Value rows = transposed(c[0], order);
  const int64_t length = rows.dim(-1);
  require(ranking.count >= 0 && ranking.count <= length, "cannot pick ", ranking.count, " of ",
          length);
  const std::vector<double> x = rows.data.doubles();
  const Ints whole = rows.type == DType::int64 ? rows.data.ints() : Ints(x.size());
  const std::vector<double> a =
      rows.allowance ? rows.allowance.doubles() : std::vector<double>(x.size());

  Shape shape = rows.shape();
  shape.back() = ranking.count;
  Ints picked;
  std::vector<double> doubt;
  for (int64_t start = 0; start < std::ssize(x); start += length) {
    const auto key = [&](int64_t i) {
      const double value = x[start + i];
      return std::tuple(std::isnan(value), std::isnan(value) ? 0 : value, whole[start + i]);
    };
    Ints places = iota(length);
    if (ranking.last_wins_ties) std::ranges::reverse(places);
    std::ranges::stable_sort(places, [&](int64_t i, int64_t j) {
      allow_interrupt(1);
      return ranking.largest ? key(i) > key(j) : key(i) < key(j);
    });
    const auto close = [&](int64_t i, int64_t j) {
      if (j < 0 || j >= length) return false;
      const double slack = rows.reach * (a[start + places[i]] + a[start + places[j]]);
      return std::abs(x[start + places[i]] - x[start + places[j]]) < slack;
    };
    for (int64_t i = 0; i < ranking.count; ++i) {
      picked.push_back(places[i]);
      doubt.push_back(close(i, i - 1) || close(i, i + 1) ? static_cast<double>(length) : 0);
    }
  }
  Value indices = reshaped(c.constant(picked), shape);
  const Value values = c.op("GatherElements", {rows, indices}, {{"axis", int64_t{-1}}});
  if (rows.allowance) indices.allowance = Tensor::of(DType::float32, shape, doubt);
  indices = transposed(indices, order);
  indices.choice = std::make_shared<Choice>(Choice{c[0], ranking.axis});
  return {transposed(values, order), indices};
}

Values top_k(const Call& c) {
  if (c.integer("sorted", 1) == 0)
    throw Unsupported("the order of an unsorted TopK is not defined");
  const int64_t k = c.has(1) ? std::llround(c[1].data.at(0)) : c.node.get<int64_t>("k");
  return top(c, {resolve_axis(c.integer("axis", -1), c[0].rank()), k, c.integer("largest", 1) != 0,
                 false});
}

Values arg_extreme(const Call& c, bool largest) {
  const int64_t axis = resolve_axis(c.integer("axis", 0), c[0].rank());
  const Value indices = top(c, {axis, 1, largest, c.integer("select_last_index", 0) != 0}).back();
  Shape shape = indices.shape();
  if (c.integer("keepdims", 1) == 0) shape.erase(shape.begin() + axis);
  return {reshaped(indices, shape)};
}

}  // namespace

void add_selection(Registry& ops) {
  ops["TopK"] = top_k;
  ops["ArgMax"] = [](const Call& c) { return arg_extreme(c, true); };
  ops["ArgMin"] = [](const Call& c) { return arg_extreme(c, false); };
}

}  // namespace layerdiff
