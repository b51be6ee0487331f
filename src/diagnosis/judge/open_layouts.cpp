#include "diagnosis/judge/open_layouts.h"

#include <algorithm>

#include "diagnosis/align/layouts.h"

namespace layerdiff {
namespace {

bool holds_any_channel_last(const Taps& taps) {
  return std::ranges::any_of(taps.tensors(), [&](const std::string& name) {
    return taps[name].layout && is_channel_last(*taps[name].layout);
  });
}

/// Whether the layer passes if its input `name` is read as channel-last.
bool passes_as_channel_last(Replayer replayer, const Layer& layer, const std::string& name) {
  const size_t node = layer.nodes.back();
  const Shape held = replayer.taps.read_as_recorded(name, node).shape();
  const std::vector<Layout> layouts =
      possible_layouts(held, replayer.taps.read(name, node).shape());
  const auto moved = std::ranges::find_if(layouts, is_channel_last);
  if (moved == layouts.end()) return false;
  replayer.taps[name].layout = *moved;
  try {
    const Value expected = replayer.replay(layer, replayer.arithmetic);
    const Tensor tap = replayer.taps.read_as_recorded(layer.tensor, node);
    const auto layout = closest_layout(tap, expected.data);
    return layout && excess_of(expected, layout->apply(tap), replayer.arithmetic).passes();
  } catch (const Unsupported&) {
    return false;
  }
}

}  // namespace

NameSet taps_with_two_readings(const LayerChecks& checks) {
  const Replayer& replayer = *checks.target.kernels;
  const Taps& taps = replayer.taps;
  NameSet found;
  if (!holds_any_channel_last(taps)) return found;
  for (const KernelCheck& kernel : checks.kernels) {
    if (!kernel.is_faulty()) continue;
    for (const std::string& name : kernel.layer.inputs) {
      if (!taps.tensors().contains(name) || replayer.graph.is_output(name)) continue;
      const Taps::Tap& tap = taps[name];
      const bool is_plain = !tap.layout || std::ranges::is_sorted(tap.layout->order);
      if (tap.hint == LayoutHint::maybe_channel_last && is_plain &&
          passes_as_channel_last(replayer, kernel.layer, name))
        found.insert(name);
    }
  }
  return found;
}

}  // namespace layerdiff
