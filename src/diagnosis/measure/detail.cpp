#include "diagnosis/measure/detail.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tensor/format.h"
#include "tensor/layout.h"
#include "tensor/parallel.h"

namespace layerdiff {
namespace {

// Chosen for what the report can draw, and for its size.
constexpr int64_t kSamples = 4096;
constexpr int64_t kBins = 32;
constexpr int64_t kPairs = 96;
constexpr int64_t kMostChannels = 64;
constexpr int64_t kMostCells = 32;
constexpr size_t kWorst = 6;
/// Keeps a constant tensor from dividing by zero.
constexpr double kAlmostZero = 1e-300;

struct Element {
  int64_t offset;
  double reference;
  double target;

  [[nodiscard]] double error() const {
    if (reference == target || (std::isnan(reference) && std::isnan(target))) return 0;
    return std::isnan(reference - target) ? kInfinity : std::abs(reference - target);
  }
};

/// A stride that shares no factor with the size visits every position of every axis alike.
int64_t stride_for(int64_t size, int64_t samples) {
  int64_t stride = std::max<int64_t>(size / samples, 1);
  while (std::gcd(stride, size) > 1) ++stride;
  return stride;
}

void add_histograms(Detail& detail, const std::vector<Element>& elements) {
  Range& range = detail.range = {kInfinity, -kInfinity};
  for (const Element& e : elements) {
    for (const double x : {e.reference, e.target}) {
      if (std::isfinite(x)) range = {std::min(range.low, x), std::max(range.high, x)};
    }
  }
  if (range.low > range.high) range = {};
  detail.histograms.fill(Ints(kBins));
  const double half_width = std::max(range.high / 2 - range.low / 2, kAlmostZero);
  for (const Element& e : elements) {
    for (const int side : {0, 1}) {
      const double place =
          ((side == 0 ? e.reference : e.target) / 2 - range.low / 2) / half_width * kBins;
      if (std::isfinite(place))
        ++detail.histograms.at(
            side)[std::clamp<int64_t>(static_cast<int64_t>(place), 0, kBins - 1)];
    }
  }
}

void add_maps(Detail& detail, const std::vector<Element>& elements, Shape shape) {
  detail.channel_axis =
      std::ssize(shape) >= kImageRank ? 1 : std::max<int64_t>(std::ssize(shape) - 1, 0);
  const int64_t channels = shape.empty() ? 1 : shape[detail.channel_axis];
  const int64_t inner =
      shape.empty() ? 1 : count_of(shape, detail.channel_axis + 1, std::ssize(shape));
  while (shape.size() < 2) shape.insert(shape.begin(), 1);
  const int64_t width = shape.back();
  const int64_t height = shape[shape.size() - 2];
  const int64_t columns = std::min(width, kMostCells);
  const int64_t rows = std::min(height, kMostCells);
  detail.by_channel.resize(std::min(channels, kMostChannels));
  std::vector<double> cells(rows * columns);
  double largest = 0;
  for (const Element& e : elements) {
    const double error = e.error();
    double& channel =
        detail.by_channel[e.offset / inner % channels * std::ssize(detail.by_channel) / channels];
    double& cell = cells[e.offset / width % height * rows / height * columns +
                         e.offset % width * columns / width];
    channel = std::max(channel, error);
    cell = std::max(cell, error);
    largest = std::max(largest, error);
  }
  detail.heat.assign(rows, std::string(columns, '0'));
  for (int64_t i = 0; i < std::ssize(cells); ++i) {
    const double share = cells[i] == largest ? 1 : cells[i] / largest;
    if (cells[i] > 0)
      detail.heat[i / columns][i % columns] = static_cast<char>('0' + std::lround(9 * share));
  }
}

}  // namespace

Detail detail_of(const Tensor& expected, const Tensor& actual, bool whole) {
  constexpr int64_t kMostOfWhole = 1 << 22;
  const int64_t stride = stride_for(actual.size(), whole ? kMostOfWhole : kSamples);
  std::vector<Element> elements((actual.size() + stride - 1) / stride);
  const auto sampled = [&](const Tensor& x) {
    return strided(x, {std::ssize(elements)}, {stride}).doubles();
  };
  const std::vector<double> references = sampled(expected);
  const std::vector<double> targets = sampled(actual);
  for (int64_t i = 0; i < std::ssize(elements); ++i)
    elements[i] = {i * stride, references[i], targets[i]};
  Detail detail{.sampled = stride > 1};
  constexpr int64_t kCostOfAnElement = 64;
  parallel_for(2, kCostOfAnElement * std::ssize(elements), [&](int64_t part) {
    part == 0 ? add_histograms(detail, elements) : add_maps(detail, elements, actual.shape());
  });
  const auto add_pair = [&](const Element& e) {
    detail.pairs.insert(detail.pairs.end(), {e.reference, e.target});
  };
  const int64_t step = stride_for(std::ssize(elements), kPairs);
  for (int64_t i = 0; i < std::ssize(elements); i += step) add_pair(elements[i]);
  const auto last = elements.begin() + static_cast<int64_t>(std::min(kWorst, elements.size()));
  std::ranges::partial_sort(elements, last, std::greater<>(), &Element::error);
  for (const Element& e : std::span(elements.begin(), last)) {
    if (e.error() == 0) break;
    add_pair(e);
    detail.worst.push_back({e.error(), unravel(e.offset, actual.shape()), e.reference, e.target});
  }
  return detail;
}

}  // namespace layerdiff
