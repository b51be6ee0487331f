#include "diagnosis/judge/open_layouts.h"

#include <algorithm>

#include "diagnosis/align/layouts.h"

namespace layerdiff {
namespace {

bool is_moved(const Taps::Tap& tap) { return tap.layout && is_channel_last(*tap.layout); }

/// Whether the layer passes if its tap or its input `name` is read as channel-last where it was
/// read as plain, or the other way round.
bool passes_if_read_otherwise(Replayer replayer, const Layer& layer, const std::string& name) {
  const size_t node = layer.nodes.back();
  Taps& taps = replayer.taps;
  const std::vector<Layout> layouts =
      possible_layouts(taps.read_as_recorded(name, node).shape(), taps.read(name, node).shape());
  const auto other = std::ranges::find_if(layouts, [&](const Layout& layout) {
    return is_moved(taps[name]) ? std::ranges::is_sorted(layout.order) : is_channel_last(layout);
  });
  if (other == layouts.end()) return false;
  taps[name].layout = *other;
  try {
    const Value expected = replayer.replay(layer, replayer.arithmetic);
    const Tensor tap = taps.read_as_recorded(layer.tensor, node);
    const auto passes = [&](const Layout& layout) {
      const bool is_usual = std::ranges::is_sorted(layout.order) || is_channel_last(layout);
      return is_usual && excess_of(expected, layout.apply(tap), replayer.arithmetic).passes();
    };
    if (name == layer.tensor) return passes(*other);
    return std::ranges::any_of(possible_layouts(tap.shape(), expected.shape()), passes);
  } catch (const Unsupported&) {
    return false;
  }
}

}  // namespace

bool holds_any_channel_last(const LayerChecks& checks) {
  const Taps& taps = checks.target.kernels->taps;
  return std::ranges::any_of(taps.tensors(),
                             [&](const auto& name) { return is_moved(taps[name]); });
}

NameSet taps_with_two_readings(const LayerChecks& checks) {
  const Replayer& replayer = *checks.target.kernels;
  NameSet found;
  for (const KernelCheck& kernel : checks.kernels) {
    if (!kernel.is_faulty()) continue;
    Names names = kernel.layer.inputs;
    names.push_back(kernel.layer.tensor);
    for (const std::string& name : names) {
      const bool is_open = replayer.taps.tensors().contains(name) &&
                           !replayer.graph.is_output(name) &&
                           replayer.taps[name].hint == LayoutHint::maybe_channel_last;
      if (is_open && passes_if_read_otherwise(replayer, kernel.layer, name)) found.insert(name);
    }
  }
  return found;
}

}  // namespace layerdiff
