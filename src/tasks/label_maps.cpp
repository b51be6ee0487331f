#include "tasks/label_maps.h"

#include <algorithm>
#include <cmath>

#include "tensor/error.h"
#include "tensor/layout.h"

namespace layerdiff {

std::optional<LabelMaps> LabelMaps::of(const TaskSample& sample, const Tensor& output) {
  constexpr double kEvenOdds = 0.5;
  LabelMaps maps{.shape = output.shape()};
  if (output.rank() == kImageRank) {
    maps.channel_last = sample.is_channel_last();
    maps.channels = output.dim(maps.channel_last ? -1 : 1);
  } else if (output.rank() != kImageRank - 1 || !sample.picture()) {
    return std::nullopt;
  }
  maps.height = output.dim(maps.channel_last ? 1 : -2);
  maps.width = output.dim(maps.channel_last ? 2 : -1);
  if (output.size() == 0 || std::min(maps.height, maps.width) < 2) return std::nullopt;
  if (output.rank() < kImageRank) {
    // Three axes may as well be tokens and features, unless they have the picture's proportions.
    const Tensor picture = sample.picture();
    const int64_t rows = sample.is_channel_last() ? 1 : 2;
    const double stretch = static_cast<double>(maps.height * picture.dim(rows + 1)) /
                           static_cast<double>(maps.width * picture.dim(rows));
    constexpr double kMostStretch = 0.25;  // Chosen, as a logarithm: strides round the sides.
    if (!(std::abs(std::log(stretch)) < kMostStretch)) return std::nullopt;
  }
  if (maps.channels == 1 && is_float(output.type()))
    maps.threshold = are_probabilities(output.doubles()) ? kEvenOdds : 0;
  return maps;
}

Ints LabelMaps::labels(const Tensor& output) const {
  const int64_t pixels = height * width;
  Ints found(count_of(shape) / channels, kNoLabel);
  if (output.shape() != shape) return found;
  const std::vector<double> values = output.doubles();
  const int64_t stride = channel_last ? 1 : pixels;
  for (int64_t i = 0; i < std::ssize(found); ++i) {
    const double* scores =
        &values[channel_last ? i * channels : i / pixels * pixels * channels + i % pixels];
    int64_t best = 0;
    bool has_nan = false;
    for (int64_t channel = 0; channel < channels; ++channel) {
      has_nan |= std::isnan(scores[channel * stride]);
      if (scores[channel * stride] > scores[best * stride]) best = channel;
    }
    if (has_nan) continue;
    if (threshold) {
      found[i] = *scores > *threshold ? 1 : 0;
    } else {
      found[i] = channels == 1 ? std::llround(*scores) : best;
    }
  }
  return found;
}

std::string LabelMaps::text() const {
  if (threshold) return layerdiff::text("the pixels above ", *threshold);
  if (channels == 1) return "a label for each pixel";
  return layerdiff::text("the best of ", channels, " classes for each pixel");
}

}  // namespace layerdiff
