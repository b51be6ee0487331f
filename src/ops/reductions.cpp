#include <algorithm>
#include <cmath>

#include "ops/movement.h"
#include "ops/registry.h"
#include "ops/rows.h"
#include "tensor/blocks.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

enum class Fold : uint8_t { sum, mean, product, max, min };

/// Integers are folded exactly, and wrap.
int64_t fold_integers(Fold fold, const Ints& row, DType type) {
  const auto wide = [&](int64_t x) {
    return is_unsigned(type) ? __int128{static_cast<uint64_t>(x)} : __int128{x};
  };
  const __int128 top = (__int128{1} << (bits_of(type) - (is_unsigned(type) ? 0 : 1))) - 1;
  __int128 result = fold == Fold::product ? 1 : 0;
  if (fold == Fold::min) result = top;
  if (fold == Fold::max && !is_unsigned(type)) result = -top - 1;
  for (const int64_t x : row) {
    switch (fold) {
      case Fold::product: result = wide(static_cast<int64_t>(result * x)); break;
      case Fold::max: result = std::max(result, wide(x)); break;
      case Fold::min: result = std::min(result, wide(x)); break;
      default: result += wide(x);
    }
  }
  return static_cast<int64_t>(fold == Fold::mean && !row.empty() ? result / std::ssize(row)
                                                                 : result);
}

Reduced fold_row(Fold fold, const RowRules& rules, const Row& row) {
  switch (fold) {
    case Fold::sum: return rules.sum(row);
    case Fold::mean: return rules.sum(row, static_cast<double>(row.values.size()));
    case Fold::product: return rules.product(row);
    default: return RowRules::extreme(row, fold == Fold::max ? 1 : -1);
  }
}

Value reduce(const Call& c, Fold fold, const Value& x) {
  Ints axes = c.list("axes", 1);
  if (axes.empty() && c.integer("noop_with_empty_axes", 0) == 0) axes = iota(x.rank());
  for (int64_t& axis : axes) axis = resolve_axis(axis, x.rank());
  const auto kept = [&](int64_t axis) { return std::ranges::count(axes, axis) == 0; };
  Shape shape;
  int64_t length = 1;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (kept(axis) || c.integer("keepdims", 1) != 0) shape.push_back(kept(axis) ? x.dim(axis) : 1);
    if (!kept(axis)) length *= x.dim(axis);
  }
  Ints order = iota(x.rank());
  std::ranges::stable_partition(order, kept);
  const Value rows = transposed(x, order);

  Value result = result_like(c.arithmetic, x, shape);
  const RowRules rules(c.arithmetic, x.type);
  const bool integers = !is_float(x.type);
  parallel_for(result.data.size(), 8 * length, [&](int64_t i) {
    std::vector<double> values(length);
    std::vector<double> allowances(length);
    rows.data.read(i * length, values);
    if (rows.allowance) rows.allowance.read(i * length, allowances);
    store(result, i, fold_row(fold, rules, {values, allowances}));
    if (!integers) return;
    Ints row(length);
    rows.data.read(i * length, row);
    result.data.write(i, Ints{fold_integers(fold, row, x.type)});
  });
  return result;
}

Operator reduction(Fold fold) {
  return [fold](const Call& c) -> Values { return {reduce(c, fold, c[0])}; };
}

Value sum_of_squares(const Call& c) { return reduce(c, Fold::sum, c.op("Mul", {c[0], c[0]})); }

Values log_sum_exp(const Call& c) {
  if (!is_float(c[0].type)) throw Unsupported("ReduceLogSumExp of integers");
  Node keeping = c.node;
  keeping.attributes["keepdims"] = int64_t{1};
  const Call kept{keeping, c.inputs, c.arithmetic};
  Value shift = trusted(reduce(kept, Fold::max, c[0]));
  shift.data =
      transform(shift.data.type(), [](double x) { return std::isfinite(x) ? x : 0; }, shift.data);
  const Value sum = reduce(c, Fold::sum, c.op("Exp", {c.op("Sub", {c[0], shift})}));
  return {c.op("Add", {c.op("Log", {sum}), reshaped(shift, sum.shape())})};
}

Values cumulative_sum(const Call& c) {
  const int64_t axis = resolve_axis(std::llround(c[1].data.at(0)), c[0].rank());
  Ints order = iota(c[0].rank());
  std::swap(order[axis], order.back());
  const Value rows = transposed(c[0], order);
  const int64_t length = c[0].dim(axis);
  const bool exclusive = c.integer("exclusive", 0) != 0;
  const bool reverse = c.integer("reverse", 0) != 0;
  const double unit = is_float(rows.type) ? c.arithmetic.formats.of(rows.type).unit : 0;
  Value result = result_like(c.arithmetic, rows, rows.shape());
  const std::vector<double> x = rows.data.doubles();
  const std::vector<double> a =
      rows.allowance ? rows.allowance.doubles() : std::vector<double>(x.size());
  const Ints whole = rows.data.ints();
  for (int64_t start = 0; start < std::ssize(x); start += length) {
    // Every partial sum is a result, so each may be rounded to the tensor's own format.
    Reduced sum;
    uint64_t wrapped = 0;
    for (int64_t step = 0; step < length; ++step) {
      const int64_t i = start + (reverse ? length - 1 - step : step);
      const Reduced before = sum;
      const uint64_t wrapped_before =
          std::exchange(wrapped, wrapped + static_cast<uint64_t>(whole[i]));
      sum.value += x[i];
      sum.allowance += a[i] + unit * std::abs(sum.value) / 2;
      store(result, i, exclusive ? before : sum);
      if (unit == 0)
        result.data.write(i, Ints{static_cast<int64_t>(exclusive ? wrapped_before : wrapped)});
    }
  }
  return {transposed(result, order)};
}

Values cumulative_product(const Call& c) {
  const int64_t axis = resolve_axis(c[1].data.reshaped({}).ints()[0], c[0].rank());
  const int64_t length = c[0].dim(axis);
  if (length == 0) return {c[0]};
  Value product =
      c.op("Expand", {c.constant(1, c[0]), c.constant(sliced(c[0], axis, 0, 1).shape())});
  Values parts(length);
  for (int64_t step = 0; step < length; ++step) {
    const int64_t i = c.integer("reverse", 0) != 0 ? length - 1 - step : step;
    const Value before =
        std::exchange(product, c.op("Mul", {product, sliced(c[0], axis, i, i + 1)}));
    parts[i] = c.integer("exclusive", 0) != 0 ? before : product;
  }
  return {c.op("Concat", parts, {{"axis", axis}})};
}

}  // namespace

void add_reductions(Registry& ops) {
  ops["ReduceSum"] = reduction(Fold::sum);
  ops["ReduceMean"] = reduction(Fold::mean);
  ops["ReduceProd"] = reduction(Fold::product);
  ops["ReduceMax"] = reduction(Fold::max);
  ops["ReduceMin"] = reduction(Fold::min);
  ops["ReduceSumSquare"] = [](const Call& c) -> Values { return {sum_of_squares(c)}; };
  ops["ReduceL2"] = [](const Call& c) -> Values { return {c.op("Sqrt", {sum_of_squares(c)})}; };
  ops["ReduceL1"] = [](const Call& c) -> Values {
    return {reduce(c, Fold::sum, c.op("Abs", {c[0]}))};
  };
  ops["ReduceLogSum"] = [](const Call& c) -> Values {
    return {c.op("Log", {reduce(c, Fold::sum, c[0])})};
  };
  ops["ReduceLogSumExp"] = log_sum_exp;
  ops["CumProd"] = cumulative_product;
  ops["CumSum"] = cumulative_sum;
}

}  // namespace layerdiff
