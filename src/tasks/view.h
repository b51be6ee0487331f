// One side's answer on one sample, small enough for a report to show.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tensor/tensor.h"

namespace layerdiff {

/// The rank of an output that has a batch, tokens, and scores or features for each token.
inline constexpr int64_t kWithTokenAxis = 3;

/// Red, green, blue and alpha.
inline constexpr int64_t kMostChannels = 4;

struct View {
  /// "classes", "tokens", "boxes", "labels", "spectrogram" or "picture". Empty if there is none.
  std::string kind;
  /// For each class its number and probability; each token; or for each box its left, top, right
  /// and bottom as parts of the picture, its score and its class.
  std::vector<std::vector<double>> rows;
  Shape shape;         ///< Of the other kinds: height, width and channels.
  std::string pixels;  ///< Their bytes, as hexadecimal digits.
};

/// A smaller copy of a grid, whose `byte_at(row, column, channel)` is from 0 to 255.
View grid_view(const std::string& kind, const Shape& shape,
               const std::function<double(int64_t, int64_t, int64_t)>& byte_at);

/// The first picture of an output, in the range of the `reference`'s values. It has no kind unless
/// the output is a batch of grey or coloured pictures.
View picture_view(const Tensor& output, const Tensor& reference, bool channel_last);

}  // namespace layerdiff
