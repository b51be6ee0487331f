#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "ops/movement.h"
#include "ops/rows.h"
#include "ops/window.h"
#include "tensor/interrupt.h"
#include "tensor/layout.h"
#include "tensor/parallel.h"
#include "tensor/simd.h"

namespace layerdiff {
namespace {

Shape pooled_shape(const Value& x, const Window& window) {
  Shape shape{x.dim(0), x.dim(1)};
  shape.insert(shape.end(), window.output.begin(), window.output.end());
  return shape;
}

/// `fold(row, padding)` sees the elements inside one window and how many of its places are padding.
template <class Fold>
Value pool(const Call& c, Fold fold) {
  const Value& x = c[0];
  const Window window = window_of(c.node, x.shape(), c.node.get<Ints>("kernel_shape"));
  Value result = result_like(c.arithmetic, x, pooled_shape(x, window));
  const int64_t area = count_of(window.input);
  const int64_t positions = count_of(window.output);
  const Ints sources = window.sources(0, positions);
  parallel_for(x.dim(0) * x.dim(1), 8 * std::ssize(sources), [&](int64_t channel) {
    std::vector<double> plane(area);
    std::vector<double> slack(area);
    x.data.read(channel * area, plane);
    if (x.allowance) x.allowance.read(channel * area, slack);
    std::vector<double> values(count_of(window.kernel));
    std::vector<double> allowances(values.size());
    std::vector<double> results(positions);
    std::vector<double> their_slack(positions);
    for (int64_t p = 0; p < positions; ++p) {
      allow_interrupt(std::ssize(values));
      size_t count = 0;
      int64_t padding = 0;
      for (int64_t entry = p; entry < std::ssize(sources); entry += positions) {
        padding += sources[entry] == Window::kPadding ? 1 : 0;
        if (sources[entry] < 0) continue;
        values[count] = plane[sources[entry]];
        allowances[count++] = slack[sources[entry]];
      }
      const Reduced y = fold(Row{{values.data(), count}, {allowances.data(), count}}, padding);
      results[p] = y.value;
      their_slack[p] = y.allowance;
    }
    result.data.write(channel * positions, results);
    if (result.allowance) result.allowance.write(channel * positions, their_slack);
  });
  return result;
}

Values average_pool(const Call& c) {
  const RowRules rules(c.arithmetic, c[0].type);
  const bool count_padding = c.integer("count_include_pad", 0) != 0;
  return {pool(c, [&](const Row& row, int64_t padding) {
    return rules.sum(row,
                     static_cast<double>(std::ssize(row.values) + (count_padding ? padding : 0)));
  })};
}

/// The first of equal maxima counts.
Value places_of_maxima(const Call& c, const Value& y) {
  const Window window = window_of(c.node, c[0].shape(), c.node.get<Ints>("kernel_shape"));
  const int64_t area = count_of(window.input);
  const int64_t positions = count_of(window.output);
  const Ints sources = window.sources(0, positions);
  const Shape backwards(window.input.rbegin(), window.input.rend());
  Ints places(y.data.size());
  for (int64_t i = 0; i < y.data.size(); ++i) {
    const int64_t plane = i / positions * area;
    for (int64_t entry = i % positions; entry < std::ssize(sources); entry += positions) {
      if (sources[entry] < 0 || c[0].data.at(plane + sources[entry]) != y.data.at(i)) continue;
      places[i] = plane + sources[entry];
      if (c.integer("storage_order", 0) != 0) {
        const Ints index = unravel(sources[entry], window.input);
        places[i] =
            std::inner_product(index.rbegin(), index.rend(), strides_of(backwards).begin(), plane);
      }
      break;
    }
  }
  const Value result = reshaped(c.constant(places), y.shape());
  return c[0].reach > 0 && is_uncertain(c[0]) ? unbounded(result) : result;
}

Ints spatial_axes(const Call& c) {
  require(c[0].rank() > 2, "the input has no spatial axis");
  const Ints axes = iota(c[0].rank());
  return {axes.begin() + 2, axes.end()};
}

/// The values of MaxPool on float32, a whole channel at a time.
Value maxima(const Call& c) {
  constexpr float kLowest = -std::numeric_limits<float>::infinity();
  const Value& x = c[0];
  const Window window = window_of(c.node, x.shape(), c.node.get<Ints>("kernel_shape"));
  Value y = result_like(c.arithmetic, x, pooled_shape(x, window));
  const int64_t positions = count_of(window.output);
  const int64_t entries = count_of(window.kernel) * positions;
  const Stretches stretches = window.stretches(0, positions);
  parallel_for(x.dim(0) * x.dim(1), 4 * entries, [&](int64_t channel) {
    Tensor patches(DType::float32, {entries});
    unfold(stretches, window.strides.back(),
           x.data.data<float>() + channel * count_of(window.input), kLowest, patches.data<float>());
    float* best = y.data.data<float>() + channel * positions;
    std::fill_n(best, positions, kLowest);
    for (int64_t start = 0; start < entries; start += positions) {
      vectorised([=, next = patches.data<float>() + start] {
        for (int64_t p = 0; p < positions; ++p)
          best[p] = std::isnan(next[p]) ? next[p] : std::max(best[p], next[p]);
      });
    }
  });
  return y;
}

Values max_pool(const Call& c) {
  Value y = !c.arithmetic.track && c[0].data.type() == DType::float32
                ? maxima(c)
                : pool(c, [](const Row& row, int64_t) { return RowRules::extreme(row); });
  if (c[0].step && !is_float(y.type))
    y.step = expanded(Tensor::scalar(DType::float32, 1), y.shape());
  return {y, c.node.outputs.size() > 1 && !c.node.outputs[1].empty() ? places_of_maxima(c, y)
                                                                     : Value()};
}

Values lp_pool(const Call& c, bool whole) {
  const auto p = static_cast<double>(c.integer("p", 2));
  const Values powers{c.op("Pow", {c.op("Abs", {c[0]}), c.constant(p, c[0])})};
  const RowRules rules(c.arithmetic, c[0].type);
  const Value sums = whole ? c.op("ReduceSum", powers, {{"axes", spatial_axes(c)}})
                           : pool({c.node, powers, c.arithmetic},
                                  [&](const Row& row, int64_t) { return rules.sum(row); });
  return {c.op("Pow", {sums, c.constant(1 / p, sums)})};
}

Operator global(const char* reduction) {
  return [reduction](const Call& c) -> Values {
    return {c.op(reduction, {c[0]}, {{"axes", spatial_axes(c)}})};
  };
}

}  // namespace

void add_pooling(Registry& ops) {
  ops["AveragePool"] = average_pool;
  ops["MaxPool"] = max_pool;
  ops["LpPool"] = [](const Call& c) { return lp_pool(c, false); };
  ops["GlobalLpPool"] = [](const Call& c) { return lp_pool(c, true); };
  ops["GlobalAveragePool"] = global("ReduceMean");
  ops["GlobalMaxPool"] = global("ReduceMax");
}

}  // namespace layerdiff
