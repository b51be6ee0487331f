// What the report draws of one layer: its replay against the target's tensor.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "comparators/statistics.h"

namespace layerdiff {

struct Detail {
  struct Encoding {
    std::string type;
    double scale = 0;
    double zero_point = 0;
    int64_t scales = 1;             ///< With more, `scale` is the first.
    std::optional<double> clipped;  ///< The share of the values.
  };

  bool sampled = false;  ///< From a few thousand elements, evenly spread.
  Range range;
  std::array<Ints, 2> histograms;  ///< Of the reference and of the target, over `range`.
  std::vector<double> pairs;       ///< Reference, target, reference, ... with the worst among them.
  int64_t channel_axis = 0;
  std::vector<double> by_channel;  ///< The largest error in each channel, or group of them.
  /// The largest error over the last two axes: rows of digits, from 0 for none to 9 for the worst.
  std::vector<std::string> heat;
  std::vector<Statistics::Worst> worst;
  std::optional<Encoding> encoding;
};

/// The tensors have one shape, and are not empty. Unless `whole`, a large one is sampled.
Detail detail_of(const Tensor& expected, const Tensor& actual, bool whole);

}  // namespace layerdiff
