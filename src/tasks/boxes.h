// The boxes in a detector's outputs, in the forms that exporters give them.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "tasks/task.h"

namespace layerdiff {

struct Box {
  double left = 0;
  double top = 0;
  double right = 0;
  double bottom = 0;
  double score = 1;
  int64_t label = 0;
  int64_t picture = 0;  ///< Its position in the batch.
};

/// Whether two boxes are of one thing: they have one class, and an IoU of at least a half.
bool same_thing(const Box& a, const Box& b);
double iou(const Box& a, const Box& b);

struct BoxReader {
  Names outputs;
  std::string text;
  /// The confident boxes, best first. None if the outputs have another form than the reference's.
  std::function<std::vector<Box>(const TensorMap&)> read;
};

/// For rows of coordinates and scores. Nothing if the reference's outputs have none.
std::optional<BoxReader> listed_boxes(const TaskSample& sample);

}  // namespace layerdiff
