// Operators that read an image at coordinates which a tensor gives.

#include <algorithm>
#include <cmath>

#include "ops/movement.h"
#include "ops/resize.h"
#include "ops/rows.h"
#include "ops/window.h"

namespace layerdiff {
namespace {

struct Elements {
  std::vector<double> values;
  std::vector<double> allowances;

  explicit Elements(const Value& x)
      : values(x.data.doubles()),
        allowances(x.allowance ? x.allowance.doubles() : std::vector<double>(values.size())) {}
};

struct Coordinate {
  double at;
  double slack;  ///< How far rounding may have moved it.
};

/// Reads the planes of [N, C, ...] between their elements.
class Sampler {
 public:
  /// The elements that a coordinate on an axis of `extent` mixes. Those outside the axis count as
  /// zero.
  using Rule = std::function<std::vector<Weighted>(double at, int64_t extent)>;

  /// With `largest`, it takes the largest weighted element in place of the sum, as RoiAlign does.
  Sampler(const Call& c, Rule rule, bool largest = false)
      : x_(c[0]),
        extents_(c[0].shape().begin() + 2, c[0].shape().end()),
        area_(count_of(extents_)),
        rule_(std::move(rule)),
        unit_(c.arithmetic.formats.of(c[0].type).unit),
        track_(c.arithmetic.track),
        largest_(largest) {}

  [[nodiscard]] Reduced operator()(int64_t plane, std::vector<Coordinate> point) const {
    Reduced y = mix(plane * area_, area_, 0, point);
    for (size_t d = 0; track_ && d < point.size(); ++d) {
      const double at = point[d].at;
      const double slack =
          point[d].slack + 4 * unit_ * (std::abs(at) + static_cast<double>(extents_[d]));
      double moved = 0;
      for (const double sign : {-1.0, 1.0}) {
        point[d].at = at + sign * slack;
        moved = std::max(moved, std::abs(mix(plane * area_, area_, 0, point).value - y.value));
      }
      point[d].at = at;
      y.allowance += moved;
    }
    return y;
  }

 private:
  [[nodiscard]] Reduced mix(int64_t offset, int64_t size, size_t axis,
                            const std::vector<Coordinate>& point) const {
    if (axis == point.size()) return {x_.values[offset], x_.allowances[offset]};
    Reduced y;
    if (size == 0 || !(std::abs(point[axis].at) < kMostElements)) return y;
    const int64_t stride = size / extents_[axis];
    const std::vector<Weighted> parts = rule_(point[axis].at, extents_[axis]);
    y.value = largest_ ? -kInfinity : 0;
    for (const auto [source, weight] : parts) {
      const bool counts = source >= 0 && source < extents_[axis] && weight != 0;
      const Reduced part =
          counts ? mix(offset + source * stride, stride, axis + 1, point) : Reduced();
      y.value = largest_ ? std::max(y.value, weight * part.value) : y.value + weight * part.value;
      y.allowance += std::abs(weight) * part.allowance +
                     static_cast<double>(parts.size() - 1) * unit_ * std::abs(part.value);
    }
    return y;
  }

  Elements x_;
  Shape extents_;
  int64_t area_;
  Rule rule_;
  double unit_;
  bool track_;
  bool largest_;
};

std::vector<Weighted> linear(double at, int64_t /*extent*/) {
  const int64_t low = std::llround(std::floor(at));
  const double beyond = at - std::floor(at);
  return {{low, 1 - beyond}, {low + 1, beyond}};
}

Values grid_sample(const Call& c) {
  const int64_t rank = c[0].rank() - 2;
  require(rank > 0 && c[1].rank() == rank + 2 && c[1].dim(-1) == rank && c[1].dim(0) == c[0].dim(0),
          "a grid of shape ", show(c[1].shape()), " does not fit an input of shape ",
          show(c[0].shape()));
  const std::string mode = c.word("mode", "linear");
  const std::string padding = c.word("padding_mode", "zeros");
  const double margin = c.integer("align_corners", 0) != 0 ? 0 : 0.5;
  const auto inside = [&](double at, int64_t extent) {
    const auto last = static_cast<double>(extent - 1);
    if (padding == "zeros") return at;
    const double span = last + 2 * margin;
    if (padding == "reflection" && span > 0)
      at = std::abs(std::remainder(at + margin, 2 * span)) - margin;
    return std::clamp(at, 0.0, last);
  };
  const Sampler sample(c, [&](double at, int64_t extent) -> std::vector<Weighted> {
    if (mode == "nearest") return {{std::llrint(inside(at, extent)), 1}};
    if (!mode.ends_with("cubic")) return linear(inside(at, extent), extent);
    std::vector<Weighted> parts;
    for (int k = -1; k < 3; ++k) {
      const double place = std::floor(at) + k;
      parts.push_back({std::llround(inside(place, extent)), cubic(std::abs(at - place), -0.75)});
    }
    return parts;
  });
  Shape shape{c[0].dim(0), c[0].dim(1)};
  shape.insert(shape.end(), c[1].shape().begin() + 1, c[1].shape().end() - 1);
  Value y = result_like(c.arithmetic, c[0], shape);
  const Elements grid(c[1]);
  const int64_t points = count_of(shape, 2, rank + 2);
  for (int64_t i = 0; i < y.data.size(); ++i) {
    std::vector<Coordinate> point;
    for (int64_t d = 0; d < rank; ++d) {
      const int64_t entry = (i / points / shape[1] * points + i % points) * rank + rank - 1 - d;
      const double half = (static_cast<double>(c[0].dim(2 + d) - 1) + 2 * margin) / 2;
      point.push_back({(grid.values[entry] + 1) * half - margin, grid.allowances[entry] * half});
    }
    store(y, i, sample(i / points, point));
  }
  return {y};
}

Values roi_align(const Call& c) {
  require(
      c[0].rank() == 4 && c[1].rank() == 2 && c[1].dim(1) == 4 && c[2].data.size() == c[1].dim(0),
      "the input must be [N,C,H,W], with four numbers and an image's index for each region");
  const Shape shape{c[1].dim(0), c[0].dim(1), c.integer("output_height", 1),
                    c.integer("output_width", 1)};
  const bool centred = c.word("coordinate_transformation_mode",
                              c.node.opset < 16 ? "" : "half_pixel") == "half_pixel";
  const bool largest = c.word("mode", "avg") == "max";
  const double scale = c.real("spatial_scale", 1);
  const Sampler sample(
      c,
      [&](double at, int64_t extent) {
        const auto last = static_cast<double>(extent - 1);
        std::vector<Weighted> parts = linear(std::clamp(at, 0.0, last), extent);
        if (at < -1 || at > last + 1) parts[0].weight = parts[1].weight = 0;
        return parts;
      },
      largest);
  Value y = result_like(c.arithmetic, c[0], shape);
  const Elements boxes(c[1]);
  const Ints images = c[2].data.ints();
  const RowRules rules(c.arithmetic, c[0].type);
  for (int64_t i = 0; i < y.data.size(); ++i) {
    const Ints index = unravel(i, shape);
    require(images[index[0]] >= 0 && images[index[0]] < c[0].dim(0), "there is no image ",
            images[index[0]]);
    std::array<std::vector<Coordinate>, 2> places;
    for (int d = 0; d < 2; ++d) {
      const int64_t entry = 4 * index[0] + 1 - d;
      const double size = (boxes.values[entry + 2] - boxes.values[entry]) * scale;
      const double bin = (centred ? size : std::max(size, 1.0)) / static_cast<double>(shape[2 + d]);
      const double count = c.integer("sampling_ratio", 0) > 0
                               ? static_cast<double>(c.integer("sampling_ratio", 0))
                               : std::ceil(static_cast<float>(bin));
      require(count < 4096, "a region is absurdly large");
      for (int k = 0; k < count; ++k) {
        places[d].push_back({boxes.values[entry] * scale - (centred ? 0.5 : 0) +
                                 bin * (static_cast<double>(index[2 + d]) + (k + 0.5) / count),
                             (boxes.allowances[entry] + boxes.allowances[entry + 2]) * scale});
      }
    }
    std::vector<double> values;
    std::vector<double> allowances;
    const int64_t plane = images[index[0]] * shape[1] + index[1];
    for (const Coordinate& row : places[0]) {
      for (const Coordinate& column : places[1]) {
        const Reduced point = sample(plane, {row, column});
        values.push_back(point.value);
        allowances.push_back(point.allowance);
      }
    }
    const Row row{values, allowances};
    store(y, i,
          values.empty() ? Reduced()
                         : (largest ? RowRules::extreme(row)
                                    : rules.sum(row, static_cast<double>(values.size()))));
  }
  return {y};
}

/// Samples the patches, and then convolves them with a kernel of one place.
Values deform_conv(const Call& c) {
  require(c[1].rank() > 2, "the weights have no spatial axis");
  const Window window =
      window_of(c.node, c[0].shape(), {c[1].shape().begin() + 2, c[1].shape().end()});
  const int64_t rank = std::ssize(window.kernel);
  const int64_t places = count_of(window.kernel);
  const int64_t positions = count_of(window.output);
  const int64_t groups = c.integer("offset_group", 1);
  const int64_t channels = c[0].dim(1);
  require(groups > 0 && channels % groups == 0 &&
              c[2].data.size() == count_of(Shape{c[0].dim(0), groups, places, rank, positions}),
          "offsets of shape ", show(c[2].shape()), " do not fit");
  const Shape shape{c[0].dim(0), groups, channels / groups, places, positions};
  Value patches = result_like(c.arithmetic, c[0], shape);
  const Sampler sample(c, linear);
  const Elements offsets(c[2]);
  for (int64_t i = 0; i < patches.data.size(); ++i) {
    const Ints index = unravel(i, shape);
    const Ints place = unravel(index[3], window.kernel);
    const Ints position = unravel(index[4], window.output);
    std::vector<Coordinate> point;
    for (int64_t d = 0; d < rank; ++d) {
      const int64_t entry =
          (((index[0] * groups + index[1]) * places + index[3]) * rank + d) * positions + index[4];
      const int64_t plain =
          position[d] * window.strides[d] - window.pads[d] + place[d] * window.dilations[d];
      point.push_back(
          {static_cast<double>(plain) + offsets.values[entry], offsets.allowances[entry]});
    }
    store(patches, i, sample(i / (places * positions), point));
  }
  if (c.has(4))
    patches = c.op("Mul", {patches, reshaped(c[4], {shape[0], groups, 1, places, positions})});
  const Value y = c.op("Conv",
                       {reshaped(patches, {shape[0], channels * places, positions}),
                        reshaped(c[1], {c[1].dim(0), c[1].dim(1) * places, 1}), c.optional(3)},
                       {{"group", c.integer("group", 1)}});
  Shape result{shape[0], c[1].dim(0)};
  result.insert(result.end(), window.output.begin(), window.output.end());
  return {reshaped(y, result)};
}

}  // namespace

void add_sampling(Registry& ops) {
  ops["GridSample"] = ops["com.microsoft.GridSample"] = grid_sample;
  ops["RoiAlign"] = roi_align;
  ops["DeformConv"] = deform_conv;
}

}  // namespace layerdiff
