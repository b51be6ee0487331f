// Intersection over union, for each class that either side has, and then their mean.

#include <algorithm>

#include "tasks/label_maps.h"

namespace layerdiff {
namespace {

Tally overlap_of(const Ints& ours, const Ints& theirs, bool has_background) {
  // Chosen: larger whole numbers are no classes, and share the last place.
  constexpr int64_t kLastClass = 4095;
  Tally tally;
  const auto count = [&](int64_t label, bool on_both_sides) {
    if (label == 0 && has_background) return;
    const size_t place = label < 0 ? kLastClass : std::min(label, kLastClass);
    tally.hits.resize(std::max(tally.hits.size(), place + 1));
    tally.cases.resize(tally.hits.size());
    tally.hits[place] += on_both_sides ? 1 : 0;
    ++tally.cases[place];
  };
  for (size_t i = 0; i < ours.size(); ++i) {
    count(ours[i], ours[i] == theirs[i]);
    if (ours[i] != theirs[i]) count(theirs[i], false);
  }
  return tally;
}

View view_of(const LabelMaps& maps, const Ints& labels) {
  constexpr int64_t kBytes = 256;
  return grid_view("labels", {maps.height, maps.width, 1}, [&](int64_t y, int64_t x, int64_t) {
    return static_cast<double>((labels[y * maps.width + x] % kBytes + kBytes) % kBytes);
  });
}

}  // namespace

Reading read_segmentation(const TaskSample& sample) {
  const Names picked = sample.pick(
      [&](const std::string&, const Tensor& x) { return LabelMaps::of(sample, x).has_value(); },
      "mask");
  if (picked.empty()) return {};
  const LabelMaps maps = LabelMaps::of(sample, sample.outputs.at(picked[0])).value();
  const auto score = [maps, name = picked[0],
                      ours = maps.labels(sample.outputs.at(picked[0]))](const TensorMap& target) {
    const Ints theirs = maps.labels(target.at(name));
    return Scored{overlap_of(ours, theirs, maps.threshold.has_value()), view_of(maps, ours),
                  view_of(maps, theirs)};
  };
  return {picked, maps.text(), score};
}

}  // namespace layerdiff
