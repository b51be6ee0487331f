// Resize and Upsample, one axis at a time.

#include "ops/resize.h"

#include <algorithm>
#include <cmath>

#include "ops/movement.h"
#include "ops/readings.h"
#include "ops/registry.h"
#include "ops/rows.h"
#include "tensor/blocks.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

struct Axis {
  int64_t from;
  int64_t to;
  double scale;
  Range region{0, 1};    ///< What tf_crop_and_resize cuts out, as shares of the axis.
  bool by_size = false;  ///< The scale is exactly `to / from`. Otherwise it was rounded.
};

/// Where output position `i` lies in the input, in the arithmetic of T.
template <class T>
double coordinate(const std::string& mode, const Axis& axis, int64_t i) {
  const auto x = static_cast<T>(i);
  const auto from = static_cast<T>(axis.from);
  const auto to = static_cast<T>(axis.to);
  const auto scale = static_cast<T>(axis.scale);
  const T half = 0.5;
  if (mode == "tf_crop_and_resize") {
    const auto low = static_cast<T>(axis.region.low);
    const auto high = static_cast<T>(axis.region.high);
    return axis.to == 1 ? half * (low + high) * (from - 1)
                        : low * (from - 1) + x * (high - low) * (from - 1) / (to - 1);
  }
  if (mode == "asymmetric") return x / scale;
  if (mode == "align_corners") return axis.to == 1 ? 0 : x * (from - 1) / (to - 1);
  if (mode == "tf_half_pixel_for_nn") return (x + half) / scale;
  if (mode == "half_pixel_symmetric")
    return from / 2 * (1 - to / (scale * from)) + (x + half) / scale - half;
  if (mode == "pytorch_half_pixel" && axis.to == 1) return 0;
  if (!mode.ends_with("half_pixel")) throw Unsupported(text("Resize with ", mode));
  return (x + half) / scale - half;
}

/// The same with a single rounding, so that a coordinate on a boundary is exactly on it.
double exact_coordinate(const std::string& mode, const Axis& axis, int64_t i) {
  if (!axis.by_size || mode == "align_corners" || mode == "tf_crop_and_resize")
    return coordinate<double>(mode, axis, i);
  const auto shrunk = [&](double x) {
    return x * static_cast<double>(axis.from) / static_cast<double>(axis.to);
  };
  const auto x = static_cast<double>(i);
  if (mode == "asymmetric") return shrunk(x);
  if (mode == "tf_half_pixel_for_nn") return shrunk(x + 0.5);
  if (mode == "pytorch_half_pixel" && axis.to == 1) return 0;
  if (mode.find("half_pixel") == std::string::npos) throw Unsupported(text("Resize with ", mode));
  return shrunk(x + 0.5) - 0.5;
}

int64_t nearest(const std::string& mode, double x) {
  if (mode == "floor") return std::llround(std::floor(x));
  if (mode == "ceil") return std::llround(std::ceil(x));
  return std::llround(mode == "round_prefer_ceil" ? std::floor(x + 0.5) : std::ceil(x - 0.5));
}

class Resizer {
 public:
  explicit Resizer(const Call& c)
      : c_(c),
        mode_(c.word("mode", "nearest")),
        legacy_(c.node.opset < 11),
        coordinates_(legacy_ ? "asymmetric"
                             : c.word("coordinate_transformation_mode", "half_pixel")) {}

  /// Resizes the last axis.
  [[nodiscard]] Value resize(const Value& rows, const Axis& axis) const {
    Value result = mode_ == "nearest" ? pick(rows, axis) : interpolate(rows, axis);
    if (coordinates_ != "tf_crop_and_resize") return result;
    Tensor inside(DType::boolean, {axis.to});
    for (int64_t i = 0; i < axis.to; ++i) {
      const double x = coordinate<float>(coordinates_, axis, i);
      inside.data<bool>()[i] = x >= 0 && x <= static_cast<double>(axis.from - 1);
    }
    return c_.op("Where", {c_.arithmetic.exact(inside), result,
                           c_.constant(c_.real("extrapolation_value", 0), result)});
  }

 private:
  /// Whether exact arithmetic says on which side of a boundary the coordinate lies. It does not if
  /// that depends on the last bit of a scale or a region, which stand for numbers such as 1/3.
  [[nodiscard]] bool is_settled(const Axis& axis, int64_t i) const {
    if (coordinates_ == "tf_crop_and_resize") return false;
    const double halves = 2 * exact_coordinate(coordinates_, axis, i);
    return halves == std::round(halves);
  }

  /// Next to a boundary, and not on it, the neighbour is the second reading.
  [[nodiscard]] Value pick(const Value& rows, const Axis& axis) const {
    const char* old = axis.scale < 1 ? "ceil" : "floor";
    const std::string rounding = legacy_ ? old : c_.word("nearest_mode", "round_prefer_floor");
    const auto picks = [&](auto position) {
      Ints sources(axis.to);
      for (int64_t i = 0; i < axis.to; ++i) {
        sources[i] = std::clamp<int64_t>(nearest(rounding, position(i)), 0, axis.from - 1);
      }
      return moved(rows, [&](const Tensor& t) { return taken(t, t.rank() - 1, sources); });
    };
    const bool in_fp32 = c_.integer(kCoordinatesInFp32, 0) != 0;
    Value result = picks([&](int64_t i) {
      // In fp32, dividing by a rounded 1/3 gives the 3 that was meant.
      const bool exact = !in_fp32 && (axis.by_size || is_settled(axis, i));
      return exact ? exact_coordinate(coordinates_, axis, i)
                   : coordinate<float>(coordinates_, axis, i);
    });
    if (!c_.arithmetic.track || c_.integer(kEitherReading, 0) == 0) return result;
    std::vector<double> a =
        result.allowance ? result.allowance.doubles() : std::vector<double>(result.data.size());
    const std::vector<double> y = result.data.doubles();
    for (const double nudge : {-0x1p-22, 0x1p-22}) {
      const auto nudged = [&](int64_t i) {
        const double x = exact_coordinate(coordinates_, axis, i);
        return is_settled(axis, i) ? x : x + nudge * (std::abs(x) + 1);
      };
      const std::vector<double> other = picks(nudged).data.doubles();
      for (size_t i = 0; i < a.size(); ++i) a[i] = std::max(a[i], std::abs(other[i] - y[i]));
    }
    result.allowance =
        Tensor::of(is_float(rows.type) ? rows.data.type() : DType::float32, result.shape(), a);
    return result;
  }

  [[nodiscard]] std::vector<Weighted> taps(const Axis& axis, double x) const {
    const double stretch = c_.integer("antialias", 0) != 0 ? std::min(axis.scale, 1.0) : 1;
    const double radius = (mode_ == "cubic" ? 2 : 1) / stretch;
    const double a = c_.real("cubic_coeff_a", -0.75);
    const bool exclude = c_.integer("exclude_outside", 0) != 0;
    std::vector<Weighted> taps;
    double total = 0;
    for (int64_t at = std::llround(std::ceil(x - radius)); static_cast<double>(at) <= x + radius;
         ++at) {
      const double d = std::abs(static_cast<double>(at) - x) * stretch;
      const double weight = mode_ == "cubic" ? cubic(d, a) : std::max(1 - d, 0.0);
      if (exclude && (at < 0 || at >= axis.from)) continue;
      taps.push_back({std::clamp<int64_t>(at, 0, axis.from - 1), weight});
      total += weight;
    }
    for (Weighted& tap : taps) tap.weight /= total;
    return taps;
  }

  [[nodiscard]] Value interpolate(const Value& rows, const Axis& axis) const {
    Shape shape = rows.shape();
    shape.back() = axis.to;
    Value result = result_like(c_.arithmetic, rows, shape);
    const std::vector<double> x = rows.data.doubles();
    const std::vector<double> a =
        rows.allowance ? rows.allowance.doubles() : std::vector<double>(x.size());
    const double unit = c_.arithmetic.formats.of(rows.type).unit;
    for (int64_t i = 0; i < axis.to; ++i) {
      const double position = coordinate<double>(coordinates_, axis, i);
      const std::vector<Weighted> weights = taps(axis, position);
      // A weight is off by its own rounding and by that of the coordinate, which is an fp32 number.
      const double slack = unit * (mode_ == "cubic" ? 4 : 1) + 0x1p-23 * (std::abs(position) + 1);
      for (int64_t row = 0; row * axis.from < std::ssize(x); ++row) {
        Reduced y;
        for (const auto [source, weight] : weights) {
          const double value = x[row * axis.from + source];
          if (weight != 0) y.value += weight * value;
          if (std::isfinite(value))
            y.allowance += std::abs(weight) * a[row * axis.from + source] + slack * std::abs(value);
        }
        store(result, row * axis.to + i, y);
      }
    }
    return result;
  }

  const Call& c_;
  std::string mode_;
  bool legacy_;
  std::string coordinates_;
};

std::vector<Axis> geometry(const Call& c, const Ints& axes) {
  const size_t at = c.node.opset < 11 ? 1 : 2;
  const bool by_size = c.has(3) && c[3].data.size() > 0;
  const std::vector<double> given = c.node.has("scales") ? c.node.get<std::vector<double>>("scales")
                                                         : c[by_size ? 3 : at].data.doubles();
  require(given.size() == axes.size(), "scales or sizes must have one entry for each axis");
  std::vector<Axis> result;
  std::vector<double> scales;
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto from = static_cast<double>(c[0].dim(axes[i]));
    // Runtimes multiply in fp32, where 10 * 0.7 is 7.
    const double to = by_size ? given[i] : std::floor(static_cast<float>(from * given[i]));
    constexpr double kLongestAxis = 0x1p32;  // Chosen to refuse nonsense before it overflows.
    require(given[i] > 0 && to < kLongestAxis, "cannot resize an axis by ", given[i]);
    scales.push_back(by_size ? to / from : given[i]);
    result.push_back({c[0].dim(axes[i]), std::llround(to), scales.back()});
  }
  const std::string policy = c.word("keep_aspect_ratio_policy", "stretch");
  for (Axis& axis : result) axis.by_size = by_size && policy == "stretch";
  if (!by_size || policy == "stretch") return result;
  for (Axis& axis : result) {
    axis.scale = policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales);
    axis.to = std::llround(axis.scale * static_cast<double>(axis.from));
  }
  return result;
}

Values resize(const Call& c) {
  const Ints axes = c.node.get("axes", iota(c[0].rank()));
  std::vector<Axis> sizes = geometry(c, axes);
  const bool crops =
      c.word("coordinate_transformation_mode", "") == "tf_crop_and_resize" && c.has(1);
  if (crops) {
    const std::vector<double> region = c[1].data.doubles();
    constexpr double kFarOutside = 1e6;  // The input spans 0 to 1.
    require(region.size() == 2 * axes.size() && largest_finite(c[1].data) < kFarOutside &&
                all_finite(c[1].data),
            "the region needs a start and an end for each axis");
    for (size_t i = 0; i < axes.size(); ++i) sizes[i].region = {region[i], region[axes.size() + i]};
  }
  const bool rounds = !is_float(c[0].type) && c.word("mode", "nearest") != "nearest";
  Value result =
      rounds ? c.op("Cast", {c[0]}, {{"to", static_cast<int64_t>(DType::float32)}}) : c[0];
  for (size_t i = 0; i < axes.size(); ++i) {
    if (sizes[i].from == sizes[i].to && sizes[i].scale == 1 && sizes[i].region.low == 0 &&
        sizes[i].region.high == 1)
      continue;
    require(sizes[i].from > 0, "cannot resize an empty axis");
    Ints order = iota(result.rank());
    std::swap(order[resolve_axis(axes[i], result.rank())], order.back());
    result = transposed(Resizer(c).resize(transposed(result, order), sizes[i]), order);
  }
  if (!rounds) return {result};
  // The specification does not say how an interpolated integer is rounded.
  const Range range = range_of(c[0].type);
  const auto nearest_code = [=](double x) {
    return std::clamp(std::nearbyint(x), range.low, range.high);
  };
  Value codes = c.arithmetic.exact(transform(c[0].type, nearest_code, result.data));
  if (result.allowance)
    codes.allowance = transform(
        DType::float32, [](double a) { return 1 + std::floor(kElementLimit * a); },
        result.allowance);
  return {codes};
}

}  // namespace

double cubic(double d, double a) {
  if (d <= 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
  return d < 2 ? ((d - 5) * d + 8) * d * a - 4 * a : 0;
}

void add_resize(Registry& ops) {
  ops["Resize"] = resize;
  ops["Upsample"] = resize;
}

}  // namespace layerdiff
