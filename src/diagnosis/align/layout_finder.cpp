#include "diagnosis/align/layout_finder.h"

#include <algorithm>

#include "diagnosis/align/layouts.h"
#include "diagnosis/measure/excess.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

/// Whether the layer has an operator on images, which is what makes a converter move the channels.
bool works_on_images(const Graph& graph, const Layer& layer) {
  static const NameSet kOps{"Conv",
                            "ConvTranspose",
                            "Resize",
                            "DepthToSpace",
                            "SpaceToDepth",
                            "GridSample",
                            "LRN",
                            "BatchNormalization",
                            "InstanceNormalization",
                            "GroupNormalization"};
  return std::ranges::any_of(layer.nodes, [&](size_t id) {
    const std::string& op = graph.node(id).op;
    return kOps.contains(op) || op.ends_with("Pool");
  });
}

}  // namespace

void LayoutFinder::align(size_t index, const Value& expected) {
  const Layer& layer = layers_[index];
  const Tensor recorded = replayer_.taps.read_as_recorded(layer.tensor, layer.nodes.back());
  const auto read = [&](const Reading& r) { return r ? r->apply(recorded) : recorded; };
  const auto fits = [&](const Reading& r) {
    return excess_of(expected, read(r), replayer_.arithmetic).passes();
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
  const LayoutHint hint = replayer_.taps[layer.tensor].hint;
  if (readings.size() == 1 || (same_shape && hint == LayoutHint::own)) return;
  const Kind kind{std::ssize(expected.shape()), works_on_images(replayer_.graph, layer)};
  if (fits(std::nullopt)) {
    seen_plain_.insert(kind);
    return;
  }
  // A target that held an earlier layer of this kind as the graph does has not moved this one.
  const bool may_have_moved = hint == LayoutHint::maybe_channel_last && !seen_plain_.contains(kind);

  const auto usual = [&](const Reading& r) {
    if (!r) return same_shape;
    const bool lacks_only_batch =
        recorded.rank() == 1 && expected.rank() > 1 && recorded.size() == expected.dim(-1);
    if (recorded.rank() == 1 && !lacks_only_batch && !most_taps_are_flat()) return false;
    return seen_.contains(r->order) || (may_have_moved && is_channel_last(*r)) ||
           (!same_shape && (is_channel_last(*r) || std::ranges::is_sorted(r->order)));
  };
  for (const Reading& r : readings) {
    if (r && !same_shape && std::ssize(r->order) >= kImageRank && is_channel_last(*r) && usual(r) &&
        fits(r))
      return take(r);
  }
  const auto is_usual_fit = [&](const Reading& r) { return usual(r) && fits(r); };
  const std::vector<Reading> all = readings;
  if (!ask_consumers(index, expected, readings)) {
    // A later layer has a fault of its own, so it cannot decide. The first layout in which this
    // layer passes is accepted, since that leaves one fault where there would be two.
    const auto fitting = std::ranges::find_if(readings, fits);
    if (fitting != readings.end()) return take(*fitting);
  }
  // If the later layers ask for an odd layout while this one passes in a usual one, it is one of
  // those that has permuted the tensor.
  if (std::ranges::none_of(readings, usual)) {
    const auto fitting = std::ranges::find_if(all, is_usual_fit);
    if (fitting != all.end()) return take(*fitting);
  }
  if (readings.size() > 1) std::erase_if(readings, [&](const Reading& r) { return !usual(r); });
  if (readings.empty()) return;
  take(std::ranges::min(
      readings, {}, [&](const Reading& r) { return relative_distance(expected.data, read(r)); }));
}

bool LayoutFinder::ask_consumers(size_t index, const Value& expected,
                                 std::vector<Reading>& readings) const {
  // Chosen: how many layers are asked, and how much further off a reading must be to be dropped.
  constexpr size_t kHorizon = 24;
  constexpr double kClearlyWorse = 4;
  constexpr double kOnlyRounding = 1e-5;  // About a hundred roundings of fp32.
  const Layer& start = layers_[index];
  const Arithmetic how = replayer_.arithmetic.untracked();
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
        distances.push_back(layout ? relative_distance(y.data, layout->apply(tap)) : kInfinity);
      } catch (const Unsupported&) {
        distances.push_back(kInfinity);
      }
    }
    if (std::ranges::min(distances) > kUnrelated) return false;
    const double limit = kClearlyWorse * std::ranges::min(distances) + kOnlyRounding;
    for (auto i = std::ssize(worlds) - 1; i >= 0; --i) {
      if (distances[i] <= limit) continue;
      worlds.erase(worlds.begin() + i);
      readings.erase(readings.begin() + i);
    }
  }
  return true;
}

bool LayoutFinder::most_taps_are_flat() const {
  constexpr size_t kLookedAt = 9;  // Chosen: a few, and odd so that there is no tie.
  const size_t count = std::min(kLookedAt, layers_.size());
  size_t flat = 0;
  for (size_t i = 0; i < count; ++i) {
    const Layer& layer = layers_[i * layers_.size() / count];
    flat += replayer_.taps.read_as_recorded(layer.tensor, layer.nodes.back()).rank() == 1 ? 1 : 0;
  }
  return 2 * flat > count;
}

}  // namespace layerdiff
