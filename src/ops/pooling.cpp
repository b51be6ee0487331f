#include <algorithm>

#include "ops/movement.h"
#include "ops/rows.h"
#include "ops/window.h"
#include "tensor/layout.h"
#include "tensor/parallel.h"

namespace layerdiff {
namespace {

/// `fold(row, padding)` sees the elements inside one window and how many of its places are padding.
template <class Fold>
Value pool(const Call& c, Fold fold) {
  const Value& x = c[0];
  const Window window = window_of(c.node, x.shape(), c.node.get<Ints>("kernel_shape"));
  Shape shape{x.dim(0), x.dim(1)};
  shape.insert(shape.end(), window.output.begin(), window.output.end());
  Value result = result_like(c.arithmetic, x, shape);
  const int64_t area = count_of(window.input);
  const int64_t positions = count_of(window.output);
  const Ints sources = window.sources(0, positions);
  parallel_for(x.dim(0) * x.dim(1), 8 * std::ssize(sources), [&](int64_t channel) {
    std::vector<double> plane(area);
    std::vector<double> slack(area);
    x.data.read(channel * area, plane);
    if (x.allowance) x.allowance.read(channel * area, slack);
    std::vector<double> values;
    std::vector<double> allowances;
    for (int64_t p = 0; p < positions; ++p) {
      values.clear();
      allowances.clear();
      int64_t padding = 0;
      for (int64_t entry = p; entry < std::ssize(sources); entry += positions) {
        padding += sources[entry] == Window::kPadding ? 1 : 0;
        if (sources[entry] < 0) continue;
        values.push_back(plane[sources[entry]]);
        allowances.push_back(slack[sources[entry]]);
      }
      store(result, channel * positions + p, fold(Row{values, allowances}, padding));
    }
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

Values max_pool(const Call& c) {
  if (c.node.outputs.size() > 1 && !c.node.outputs[1].empty())
    throw Unsupported("MaxPool with indices");
  Value y = pool(c, [](const Row& row, int64_t) { return RowRules::extreme(row); });
  if (c[0].step && !is_float(y.type))
    y.step = expanded(Tensor::scalar(DType::float32, 1), y.shape());
  return {y};
}

Operator global(const char* reduction) {
  return [reduction](const Call& c) -> Values {
    require(c[0].rank() > 2, "the input has no spatial axis");
    const Ints axes = iota(c[0].rank());
    return {c.op(reduction, {c[0]}, {{"axes", Ints(axes.begin() + 2, axes.end())}})};
  };
}

}  // namespace

void add_pooling(Registry& ops) {
  ops["AveragePool"] = average_pool;
  ops["MaxPool"] = max_pool;
  ops["GlobalAveragePool"] = global("ReduceMean");
  ops["GlobalMaxPool"] = global("ReduceMax");
}

}  // namespace layerdiff
