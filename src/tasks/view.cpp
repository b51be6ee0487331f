#include "tasks/view.h"

#include <algorithm>
#include <cmath>

#include "tensor/blocks.h"
#include "tensor/format.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

constexpr double kLargestByte = 255;

}  // namespace

View grid_view(const std::string& kind, const Shape& shape,
               const std::function<double(int64_t, int64_t, int64_t)>& byte_at) {
  constexpr int64_t kLongestSide = 128;  // Chosen: a coloured picture then takes 100 kB.
  const int64_t longer = std::max(shape[0], shape[1]);
  const auto shrunk = [&](int64_t side) {
    return std::max<int64_t>(side * std::min(longer, kLongestSide) / longer, 1);
  };
  View view{.kind = kind, .shape = {shrunk(shape[0]), shrunk(shape[1]), shape[2]}};
  for (int64_t i = 0; i < count_of(view.shape); ++i) {
    const Ints at = unravel(i, view.shape);
    const double value =
        byte_at(at[0] * shape[0] / view.shape[0], at[1] * shape[1] / view.shape[1], at[2]);
    const auto byte = std::isnan(value) ? 0 : std::lround(std::clamp(value, 0.0, kLargestByte));
    for (const auto digit : {byte / 16, byte % 16}) view.pixels += "0123456789abcdef"[digit];
  }
  return view;
}

View picture_view(const Tensor& output, const Tensor& reference, bool channel_last) {
  constexpr int64_t kShortestSide = 32;  // Chosen: a smaller map is no picture to look at.
  if (output.rank() != kImageRank || output.size() == 0 || !is_float(output.type())) return {};
  const Ints order = channel_last ? Ints{1, 2, 3} : Ints{2, 3, 1};
  const Shape shape{output.dim(order[0]), output.dim(order[1]), output.dim(order[2])};
  if ((shape[2] != 1 && shape[2] != 3) || std::min(shape[0], shape[1]) < kShortestSide) return {};
  Range range{kInfinity, -kInfinity};
  each(
      [&](double x) {
        if (std::isfinite(x)) range = {std::min(range.low, x), std::max(range.high, x)};
      },
      reference);
  const Ints strides = strides_of(output.shape());
  return grid_view("picture", shape, [&](int64_t row, int64_t column, int64_t channel) {
    const double x = output.at(row * strides[order[0]] + column * strides[order[1]] +
                               channel * strides[order[2]]);
    return kLargestByte * (x - range.low) / (range.high - range.low);
  });
}

}  // namespace layerdiff
