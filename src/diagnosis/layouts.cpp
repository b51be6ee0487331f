#include "diagnosis/layouts.h"

#include <algorithm>
#include <cmath>

#include "diagnosis/judge.h"
#include "tensor/blocks.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

/// The mean relative difference of the elements: about 0.6 for unrelated tensors. Unlike a norm, it
/// is not swamped by a mask or an outlier.
double distance(const Tensor& wanted, const Tensor& other) {
  constexpr double kMask = 1e4;
  if (wanted.shape() != other.shape()) return kInfinity;
  double sum = 0;
  double count = 0;
  each(
      [&](double a, double b) {
        if ((a == 0 && b == 0) || std::max(a, b) <= -kMask || (std::isnan(a) && std::isnan(b)))
          return;
        const double difference = a == b ? 0 : std::abs(a - b) / (std::abs(a) + std::abs(b));
        sum += std::isnan(difference) ? 1 : difference;
        ++count;
      },
      wanted, other);
  return sum / std::max(count, 1.0);
}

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

bool is_channel_last(const Layout& layout) {
  return layout.order.size() > 2 && layout.order == channel_first_order(std::ssize(layout.order));
}

std::vector<Layout> possible_layouts(const Shape& recorded, const Shape& wanted) {
  constexpr int64_t kLargestPermutedRank = 5;
  if (count_of(recorded) != count_of(wanted)) return {};
  const int64_t rank = std::ssize(wanted);
  std::vector<Ints> orders{iota(rank), channel_first_order(rank)};
  const bool flat = recorded.size() == 1;
  Ints order = iota(rank);
  while (!flat && rank <= kLargestPermutedRank && std::ranges::next_permutation(order).found)
    orders.push_back(order);

  std::vector<Layout> layouts;
  std::set<Ints> seen;
  for (const Ints& candidate : orders) {
    const Shape stored = transposed(wanted, inverse(candidate));
    if (!flat && without_leading_ones(stored) != without_leading_ones(recorded)) continue;
    Ints moving = inverse(candidate);
    std::erase_if(moving, [&](int64_t axis) { return wanted[axis] == 1; });
    if (seen.insert(moving).second) layouts.push_back({stored, candidate});
  }
  return layouts;
}

std::optional<Layout> closest_layout(const Tensor& recorded, const Tensor& wanted) {
  const std::vector<Layout> layouts = possible_layouts(recorded.shape(), wanted.shape());
  if (layouts.empty()) return std::nullopt;
  return std::ranges::min(layouts, {},
                          [&](const Layout& l) { return distance(wanted, l.apply(recorded)); });
}

std::optional<bool> was_channel_last(const Interpreter& interpreter, const Graph& graph,
                                     TensorMap inputs, const std::string& input,
                                     const Recording& recording) {
  constexpr double kClearlyCloser = 1.5;
  Run first(interpreter, graph, inputs);
  Tensor& x = inputs.at(input);
  const Ints order = channel_first_order(x.rank());
  x = Layout{transposed(x.shape(), inverse(order)), order}.apply(x);
  Run last(interpreter, graph, inputs);
  const Names recorded = recording.names();
  for (const std::string& name : graph.computed()) {
    if (std::ranges::find(recorded, name) == recorded.end()) continue;
    const Tensor tap = recording.read(name);
    const auto misfit = [&](Run& run) {
      const Value y = run.value_of(name);
      const auto layout = y ? closest_layout(tap, y.data) : std::nullopt;
      return (layout ? distance(y.data, layout->apply(tap)) : kInfinity) + 1e-4;
    };
    const double ratio = misfit(first) / misfit(last);
    if (ratio > kClearlyCloser || ratio < 1 / kClearlyCloser) return ratio > 1;
  }
  return std::nullopt;
}

void LayoutFinder::align(size_t index, const Value& expected) {
  const Layer& layer = layers_[index];
  const Tensor recorded = replayer_.taps.read_as_recorded(layer.tensor, layer.nodes.back());
  const auto read = [&](const Reading& r) { return r ? r->apply(recorded) : recorded; };
  const auto fits = [&](const Reading& r) {
    return judge(expected, read(r), replayer_.arithmetic).passes();
  };
  const auto take = [&](const Reading& r) {
    replayer_.taps[layer.tensor].layout = r;
    if (r) seen_.insert(r->order);
  };
  const bool same_shape = recorded.shape() == expected.shape();
  std::vector<Reading> readings{std::nullopt};
  for (const Layout& layout : possible_layouts(recorded.shape(), expected.shape())) {
    if (!same_shape || !std::ranges::is_sorted(layout.order)) readings.emplace_back(layout);
  }
  if (readings.size() == 1 || fits(std::nullopt)) return;

  const auto usual = [&](const Reading& r) {
    if (!r) return same_shape;
    if (recorded.rank() == 1 && !most_taps_are_flat()) return false;
    return seen_.contains(r->order) ||
           (!same_shape && (is_channel_last(*r) || std::ranges::is_sorted(r->order)));
  };
  for (const Reading& r : readings) {
    if (r && !same_shape && r->order.size() > 3 && is_channel_last(*r) && usual(r) && fits(r))
      return take(r);
  }
  if (!ask_consumers(index, expected, readings)) {
    // A layout and that fault are a simpler story than two faults.
    const auto fitting = std::ranges::find_if(readings, fits);
    if (fitting != readings.end()) return take(*fitting);
  }
  if (readings.size() > 1) std::erase_if(readings, [&](const Reading& r) { return !usual(r); });
  if (readings.empty()) return;
  take(std::ranges::min(readings, {},
                        [&](const Reading& r) { return distance(expected.data, read(r)); }));
}

bool LayoutFinder::ask_consumers(size_t index, const Value& expected,
                                 std::vector<Reading>& readings) const {
  constexpr double kUnrelated = 0.25;
  constexpr size_t kHorizon = 24;
  constexpr double kClearlyWorse = 4;
  const Layer& start = layers_[index];
  Arithmetic how = replayer_.arithmetic;
  how.track = false;
  const Tensor recorded = replayer_.taps.read_as_recorded(start.tensor, start.nodes.back());
  std::vector<Alteration> worlds(readings.size());
  for (size_t i = 0; i < readings.size(); ++i) {
    const Reading& reading = readings[i];
    worlds[i].values[start.tensor] =
        how.exact(reading ? reading->apply(recorded) : recorded, expected.type);
  }
  // Later taps are not aligned yet, so each world computes its own values for them.
  for (size_t next = index + 1;
       next < std::min(layers_.size(), index + kHorizon) && worlds.size() > 1; ++next) {
    const Layer& layer = layers_[next];
    const Tensor tap = replayer_.taps.read_as_recorded(layer.tensor, layer.nodes.back());
    std::vector<double> distances;
    for (Alteration& world : worlds) {
      try {
        const Value y = world.values[layer.tensor] = replayer_.replay(layer, how, world);
        const auto layout = closest_layout(tap, y.data);
        distances.push_back(layout ? distance(y.data, layout->apply(tap)) : kInfinity);
      } catch (const Unsupported&) {
        distances.push_back(kInfinity);
      }
    }
    if (std::ranges::min(distances) > kUnrelated) return false;
    const double limit = kClearlyWorse * std::ranges::min(distances) + 1e-5;
    for (auto i = std::ssize(worlds) - 1; i >= 0; --i) {
      if (distances[i] <= limit) continue;
      worlds.erase(worlds.begin() + i);
      readings.erase(readings.begin() + i);
    }
  }
  return true;
}

bool LayoutFinder::most_taps_are_flat() const {
  constexpr size_t kLookedAt = 9;
  const size_t count = std::min(kLookedAt, layers_.size());
  size_t flat = 0;
  for (size_t i = 0; i < count; ++i) {
    const Layer& layer = layers_[i * layers_.size() / count];
    flat += replayer_.taps.read_as_recorded(layer.tensor, layer.nodes.back()).rank() == 1 ? 1 : 0;
  }
  return 2 * flat > count;
}

}  // namespace layerdiff
