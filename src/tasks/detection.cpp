// The share of the boxes, of either side, that both sides have.

#include <algorithm>
#include <utility>

#include "tasks/boxes.h"
#include "tasks/label_maps.h"

namespace layerdiff {
namespace {

/// The box around each region of marked pixels that touch by a side, as parts of the map.
std::vector<Box> regions_of(const LabelMaps& maps, Ints labels) {
  constexpr double kShortestSide = 3;  // In pixels. PaddleOCR drops smaller regions too.
  const int64_t pixels = maps.height * maps.width;
  const auto height = static_cast<double>(maps.height);
  const auto width = static_cast<double>(maps.width);
  std::vector<Box> boxes;
  for (int64_t start = 0; start < std::ssize(labels); ++start) {
    if (labels[start] != 1) continue;
    Box box{kInfinity, kInfinity, 0, 0, 1, 0, start / pixels};
    for (Ints open{start}; !open.empty();) {
      const int64_t at = open.back();
      open.pop_back();
      if (std::exchange(labels[at], 0) != 1) continue;
      const int64_t row = at % pixels / maps.width;
      const int64_t column = at % maps.width;
      box.left = std::min(box.left, static_cast<double>(column));
      box.top = std::min(box.top, static_cast<double>(row));
      box.right = std::max(box.right, static_cast<double>(column + 1));
      box.bottom = std::max(box.bottom, static_cast<double>(row + 1));
      if (column > 0) open.push_back(at - 1);
      if (column + 1 < maps.width) open.push_back(at + 1);
      if (row > 0) open.push_back(at - maps.width);
      if (row + 1 < maps.height) open.push_back(at + maps.width);
    }
    if (std::min(box.right - box.left, box.bottom - box.top) < kShortestSide) continue;
    boxes.push_back({box.left / width, box.top / height, box.right / width, box.bottom / height, 1,
                     0, box.picture});
  }
  return boxes;
}

/// For a detector of text, which marks pixels.
std::optional<BoxReader> marked_regions(const TaskSample& sample) {
  const Names picked = sample.pick([&](const std::string&, const Tensor& output) {
    const std::optional<LabelMaps> maps = LabelMaps::of(sample, output);
    return maps && maps->threshold;
  });
  if (picked.empty()) return std::nullopt;
  const LabelMaps maps = LabelMaps::of(sample, sample.outputs.at(picked[0])).value();
  return BoxReader{picked, "a box around each region of " + maps.text(),
                   [maps, name = picked[0]](const TensorMap& outputs) {
                     return regions_of(maps, maps.labels(outputs.at(name)));
                   }};
}

/// Each of the reference's boxes, best first, takes the closest one that is left.
Tally matches_of(const std::vector<Box>& ours, std::vector<Box> theirs) {
  Tally tally;
  for (const Box& box : ours) {
    const auto closeness = [&](const Box& other) {
      return same_thing(box, other) ? iou(box, other) : 0;
    };
    const auto closest = std::ranges::max_element(theirs, {}, closeness);
    const bool matched = closest != theirs.end() && same_thing(box, *closest);
    if (matched) theirs.erase(closest);
    tally.add(matched ? 1 : 0);
  }
  for (size_t i = 0; i < theirs.size(); ++i) tally.add(0);
  return tally;
}

/// The width and the height that the coordinates are out of: 1, or the picture's in pixels.
std::pair<double, double> extent_of(const TaskSample& sample, const std::vector<Box>& boxes) {
  constexpr double kMostRelative = 2;  // A box may stick out of its picture.
  const auto in_pixels = [](const Box& box) { return box.right > kMostRelative; };
  const Tensor picture = sample.picture();
  if (!picture || std::ranges::none_of(boxes, in_pixels)) return {1, 1};
  const int64_t rows = sample.is_channel_last() ? 1 : 2;
  return {picture.dim(rows + 1), picture.dim(rows)};
}

View view_of(const TaskSample& sample, const std::vector<Box>& boxes) {
  constexpr size_t kMostShown = 100;  // Chosen.
  const auto [width, height] = extent_of(sample, boxes);
  View view{"boxes"};
  for (const Box& box : boxes) {
    if (box.picture > 0 || view.rows.size() == kMostShown) continue;
    view.rows.push_back({box.left / width, box.top / height, box.right / width, box.bottom / height,
                         box.score, static_cast<double>(box.label)});
  }
  return view;
}

}  // namespace

Reading read_detection(const TaskSample& sample) {
  std::optional<BoxReader> reader = listed_boxes(sample);
  if (!reader) reader = marked_regions(sample);
  if (!reader) return {};
  const auto score = [sample, read = reader->read,
                      ours = reader->read(sample.outputs)](const TensorMap& target) {
    const std::vector<Box> theirs = read(target);
    return Scored{matches_of(ours, theirs), view_of(sample, ours), view_of(sample, theirs)};
  };
  return {reader->outputs, reader->text, score};
}

}  // namespace layerdiff
