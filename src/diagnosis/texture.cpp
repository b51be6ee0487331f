#include "diagnosis/texture.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "diagnosis/judge.h"
#include "tensor/blocks.h"
#include "tensor/error.h"

namespace layerdiff {
namespace {

double offset_share(const std::vector<double>& errors, double energy, const Shape& shape,
                    int64_t axis) {
  const int64_t inner = count_of(shape, axis + 1, std::ssize(shape));
  std::vector<double> sums(shape[axis]);
  for (int64_t i = 0; i < std::ssize(errors); ++i) sums[i / inner % shape[axis]] += errors[i];
  const double chance = static_cast<double>(sums.size()) / static_cast<double>(errors.size());
  return std::inner_product(sums.begin(), sums.end(), sums.begin(), 0.0) * chance / energy - chance;
}

std::string axis_name(int64_t axis, int64_t rank) {
  if (rank == 4) return std::array{"image", "channel", "row", "column"}[axis];
  return text("index of axis ", axis);
}

/// Empty unless the wrong elements keep to one slice, or to the ends of one or two axes.
std::string locate_on_axes(const std::vector<Ints>& wrong, const Shape& shape) {
  const int64_t rank = std::ssize(shape);
  const auto all = [&](auto holds) { return std::ranges::all_of(wrong, holds); };
  for (int64_t axis = 0; axis < rank; ++axis) {
    const int64_t at = wrong.front()[axis];
    if (shape[axis] < 3 || !all([&](const Ints& i) { return i[axis] == at; })) continue;
    if (at == shape[axis] - 1) return text("the last ", axis_name(axis, rank));
    return rank == 4 ? text("one ", axis_name(axis, rank), ", ", at)
                     : text("one slice, index ", at, " of axis ", axis);
  }
  if (rank == 4 && shape[2] > 2 && shape[3] > 2) {
    const auto within = [&](const Ints& i, int64_t width, bool both_ends) {
      return i[2] >= shape[2] - width || i[3] >= shape[3] - width ||
             (both_ends && std::min(i[2], i[3]) < width);
    };
    if (all([&](const Ints& i) { return within(i, 1, false); })) return "last row and column";
    const int64_t width = std::clamp<int64_t>(std::min(shape[2], shape[3]) / 6, 1, 3);
    if (all([&](const Ints& i) { return within(i, width, true); })) return "the border";
  }
  for (int64_t axis = rank - 1; axis >= 0; --axis) {
    const int64_t tail =
        shape[axis] - std::ranges::min(wrong, {}, [&](const Ints& i) { return i[axis]; })[axis];
    if (tail <= shape[axis] / 3) return text("the tail, the last ", tail, " of axis ", axis);
  }
  return "";
}

}  // namespace

Texture texture_of(const Value& expected, const Tensor& actual) {
  std::vector<double> errors;
  double energy = 0;
  double signal = 0;
  double along = 0;
  double over = 0;
  double live = 0;
  each(
      [&](double y, double a, double t) {
        const double error = std::isfinite(t - y) ? t - y : 0;
        errors.push_back(error);
        energy += error * error;
        signal += std::isfinite(y) ? y * y : 0;
        along += error != 0 ? error * y : 0;
        over += std::abs(error) > a ? 1 : 0;
        live += y != 0 ? 1 : 0;
      },
      expected.data, expected.allowance, actual);
  if (energy == 0 || signal == 0) return {};
  Texture texture{along * along / (energy * signal), 0, over / live};
  for (const int64_t axis : {int64_t{1}, expected.rank() - 1}) {
    if (axis < 0 || axis >= expected.rank()) continue;
    texture.offsets =
        std::max(texture.offsets, offset_share(errors, energy, expected.shape(), axis));
  }
  return texture;
}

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

  const double limit = std::min(kElementLimit, *worst / 2);
  const auto count = std::ranges::count_if(ratios, [&](double r) { return r > limit; });
  const double share = static_cast<double>(count) / static_cast<double>(ratios.size());
  std::string place;
  if (count <= 3 && ratios.size() > 8) {
    place = count == 1 ? "a single element" : text(count, " single elements");
  } else if (share < 0.8) {
    std::vector<Ints> wrong;
    for (int64_t i = 0; i < std::ssize(ratios); ++i) {
      if (ratios[i] > limit) wrong.push_back(unravel(i, expected.shape()));
    }
    place = locate_on_axes(wrong, expected.shape());
  }
  if (place.empty())
    place =
        text(share < 0.01 ? "single elements, " : "", count, " of ", ratios.size(), " elements");
  const int64_t at = worst - ratios.begin();
  std::ostringstream values;
  const double gap = std::abs(actual.at(at) / expected.data.at(at) - 1);
  values.precision(!is_float(expected.type) ? 17 : (gap < 0.01 ? 8 : 4));
  values << (std::isnan(actual.at(at)) ? kNaN : actual.at(at)) << " for " << expected.data.at(at);
  return text(place, "; worst at ", show(unravel(at, expected.shape())), ", ", values.str());
}

}  // namespace layerdiff
