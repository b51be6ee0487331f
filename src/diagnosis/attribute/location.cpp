#include "diagnosis/attribute/location.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "tensor/blocks.h"
#include "tensor/error.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

// The constants in this file are all chosen, and decide only the words.

std::string axis_name(int64_t axis, int64_t rank) {
  if (rank == kImageRank) return std::array{"image", "channel", "row", "column"}[axis];
  return text("index of axis ", axis);
}

/// Empty unless the wrong elements keep to one slice, or to the ends of one or two axes.
std::string locate_on_axes(const std::vector<Ints>& wrong, const Shape& shape) {
  constexpr int64_t kShortestAxis = 3;  // On a shorter one, every index is at an end.
  constexpr int64_t kWidestBorder = 3;
  constexpr int64_t kExtentPerBorder = 6;
  constexpr int64_t kExtentPerTail = 3;
  const int64_t rank = std::ssize(shape);
  const auto all = [&](auto holds) { return std::ranges::all_of(wrong, holds); };
  for (int64_t axis = 0; axis < rank; ++axis) {
    const int64_t at = wrong.front()[axis];
    if (shape[axis] < kShortestAxis || !all([&](const Ints& i) { return i[axis] == at; })) continue;
    if (at == shape[axis] - 1) return text("the last ", axis_name(axis, rank));
    return rank == kImageRank ? text("one ", axis_name(axis, rank), ", ", at)
                              : text("one slice, index ", at, " of axis ", axis);
  }
  if (rank == kImageRank && std::min(shape[2], shape[3]) >= kShortestAxis) {
    const auto within = [&](const Ints& i, int64_t width, bool both_ends) {
      return i[2] >= shape[2] - width || i[3] >= shape[3] - width ||
             (both_ends && std::min(i[2], i[3]) < width);
    };
    if (all([&](const Ints& i) { return within(i, 1, false); })) return "last row and column";
    const int64_t width =
        std::clamp<int64_t>(std::min(shape[2], shape[3]) / kExtentPerBorder, 1, kWidestBorder);
    if (all([&](const Ints& i) { return within(i, width, true); })) return "the border";
  }
  for (int64_t axis = rank - 1; axis >= 0; --axis) {
    const int64_t tail =
        shape[axis] - std::ranges::min(wrong, {}, [&](const Ints& i) { return i[axis]; })[axis];
    if (tail <= shape[axis] / kExtentPerTail)
      return text("the tail, the last ", tail, " of axis ", axis);
  }
  return "";
}

/// Enough digits to show that the two differ.
int digits_for(DType type, double expected, double actual) {
  constexpr int kAll = 17;
  constexpr int kMany = 8;
  constexpr int kFew = 4;
  constexpr double kClose = 0.01;
  if (!is_float(type)) return kAll;
  return std::abs(actual / expected - 1) < kClose ? kMany : kFew;
}

}  // namespace

std::string locate_error(const Value& expected, const Tensor& actual,
                         const Arithmetic& arithmetic) {
  if (expected.shape() != actual.shape())
    return text("shape ", show(actual.shape()), " for ", show(expected.shape()));
  const Rounding rounding =
      is_float(expected.type) ? arithmetic.rounding(expected.type) : Rounding();
  std::vector<double> ratios;
  each(
      [&](double y, double a, double t) {
        const bool same = t == y || (std::isnan(t) && std::isnan(y));
        const double ratio = std::abs(t - y) / std::max(a, rounding(y));
        ratios.push_back(same ? 0 : (std::isnan(ratio) ? kInfinity : ratio));
      },
      expected.data, expected.allowance, actual);
  const auto worst = std::ranges::max_element(ratios);
  if (worst == ratios.end() || *worst == 0) return "";

  constexpr int64_t kFewElements = 3;
  constexpr size_t kTinyTensor = 8;
  constexpr double kNearlyAll = 0.8;
  constexpr double kScattered = 0.01;
  const double limit = std::min(kElementLimit, *worst / 2);
  const auto count = std::ranges::count_if(ratios, [&](double r) { return r > limit; });
  const double share = static_cast<double>(count) / static_cast<double>(ratios.size());
  std::string place;
  if (count <= kFewElements && ratios.size() > kTinyTensor) {
    place = count == 1 ? "a single element" : text(count, " single elements");
  } else if (share < kNearlyAll) {
    std::vector<Ints> wrong;
    for (int64_t i = 0; i < std::ssize(ratios); ++i) {
      if (ratios[i] > limit) wrong.push_back(unravel(i, expected.shape()));
    }
    place = locate_on_axes(wrong, expected.shape());
  }
  if (place.empty())
    place = text(share < kScattered ? "single elements, " : "", count, " of ", ratios.size(),
                 " elements");
  const int64_t at = worst - ratios.begin();
  std::ostringstream values;
  values.precision(digits_for(expected.type, expected.data.at(at), actual.at(at)));
  values << (std::isnan(actual.at(at)) ? kNaN : actual.at(at)) << " for " << expected.data.at(at);
  return text(place, "; worst at ", show(unravel(at, expected.shape())), ", ", values.str());
}

}  // namespace layerdiff
