#include "diagnosis/result/counterparts.h"

#include <algorithm>
#include <map>

namespace layerdiff {
namespace {

using Layers = std::vector<ListedLayer>;

/// The layers of one operator whose names differ only in a number at the end, as `Conv_3` and
/// `Conv_12` do. Exporters count those, so they shift when a node is added.
std::map<std::pair<std::string, std::string>, Layers> families(const Layers& layers) {
  std::map<std::pair<std::string, std::string>, Layers> found;
  for (const ListedLayer& layer : layers) {
    const std::string stem = layer.name.substr(0, layer.name.find_last_not_of("0123456789_") + 1);
    found[{layer.op, stem}].push_back(layer);
  }
  return found;
}

Layers by_name(Layers layers) {
  std::ranges::stable_sort(layers, {}, &ListedLayer::name);
  return layers;
}

void pair_in_order(const Layers& before, const Layers& now, NameMap& pairs) {
  for (size_t i = 0; i < now.size(); ++i) pairs[now[i].tensor] = before[i].tensor;
}

/// A family that grew or shrank. The names at either end are trusted for as long as they agree.
void pair_ends(const Layers& before, const Layers& now, NameMap& pairs) {
  const auto agree = [&](const ListedLayer& a, const ListedLayer& b) {
    if (a.name != b.name || a.tensor != b.tensor) return false;
    pairs[b.tensor] = a.tensor;
    return true;
  };
  const size_t most = std::min(before.size(), now.size());
  size_t front = 0;
  while (front < most && agree(before[front], now[front])) ++front;
  size_t back = 1;
  while (front + back <= most && agree(before[before.size() - back], now[now.size() - back]))
    ++back;
}

}  // namespace

NameMap counterparts(const Layers& before, const Layers& now) {
  NameMap pairs;
  const auto earlier = families(before);
  for (const auto& [key, family] : families(now)) {
    const auto found = earlier.find(key);
    if (found == earlier.end()) continue;
    const Layers& old = found->second;
    if (old.size() != family.size()) {
      pair_ends(old, family, pairs);
    } else if (std::ranges::equal(by_name(old), by_name(family), {}, &ListedLayer::name,
                                  &ListedLayer::name)) {
      pair_in_order(by_name(old), by_name(family), pairs);  // The order may have changed.
    } else {
      pair_in_order(old, family, pairs);
    }
  }
  // The same operators in the same order, under other names.
  if (pairs.size() < now.size() &&
      std::ranges::equal(before, now, {}, &ListedLayer::op, &ListedLayer::op))
    pair_in_order(before, now, pairs);
  return pairs;
}

}  // namespace layerdiff
