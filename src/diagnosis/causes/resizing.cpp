// Where a Resize takes its pixels from.

#include <algorithm>
#include <cmath>

#include "diagnosis/causes/site.h"
#include "ops/movement.h"
#include "tensor/blocks.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

constexpr const char* kId = "resize_coordinates";
constexpr size_t kScales = 2;
constexpr size_t kSizes = 3;

void suspect_scales_from_sizes(Site& site) {
  const Values& inputs = site.inputs();
  if (inputs.size() <= kScales || !inputs[kScales] || inputs[kScales].data.size() == 0) return;
  site.test({.id = kId,
             .text = text("the scales '", site.node().inputs[kScales],
                          "' are replaced by the ratio of the output's size to the input's"),
             .remedy = "choose scales that give whole sizes, or export the Resize with sizes"},
            [&](const Call& c) {
              Ints sizes;
              for (const int64_t axis : c.node.get("axes", iota(c[0].rank())))
                sizes.push_back(site.result().dim(axis));
              Values operands{c[0], c.optional(1), {}};
              operands.resize(kSizes + 1);
              operands[kSizes] = c.constant(sizes);
              return site.run(c, operands);
            });
}

/// The pixels that a nearest Resize takes along one axis, if its coordinates come out a little too
/// low or too high.
std::array<Ints, 2> nudged_sources(const Site& site, const Call& c, int64_t axis) {
  constexpr double kNudge = 0x1p-20;  // A few roundings of a float32 coordinate.
  // A linear Resize of the pixels' own numbers gives the coordinates.
  const int64_t extent = c[0].dim(axis);
  const Value numbers =
      c.op("Cast", {c.constant(iota(extent))}, {{"to", static_cast<int64_t>(DType::float64)}});
  Values operands = c.inputs;
  operands[0] = c.op("Expand", {along_axis(numbers, axis, c[0].rank()), c.constant(c[0].shape())});
  const Tensor coordinates = site.run(c, operands, {{"mode", "linear"}}).data;
  const int64_t stride = count_of(coordinates.shape(), axis + 1, coordinates.rank());

  const std::string mode = c.word("nearest_mode", "round_prefer_floor");
  const auto pixel = [&](double x) {
    const double whole =
        mode == "floor" ? std::floor(x) : (mode == "ceil" ? std::ceil(x) : std::round(x));
    return std::clamp<int64_t>(std::llround(whole), 0, extent - 1);
  };
  std::array<Ints, 2> sources;
  for (int64_t i = 0; i < coordinates.dim(axis); ++i) {
    const double x = coordinates.at(i * stride);
    sources[0].push_back(pixel(x - kNudge * x));
    sources[1].push_back(pixel(x + kNudge * x));
  }
  return sources;
}

/// Which way each tie falls depends on how the target rounds, so it is read from the target's
/// tensor. All other pixels must be the model's.
Value with_ties_either_way(const Site& site, const Call& c) {
  const Tensor& actual = site.suspect().actual;
  std::vector<Tensor> candidates{c[0].data};
  for (int64_t axis = 0; axis < c[0].rank(); ++axis) {
    if (c[0].dim(axis) == actual.dim(axis)) continue;
    const auto [low, high] = nudged_sources(site, c, axis);
    std::vector<Tensor> resized;
    for (const Tensor& candidate : candidates) {
      resized.push_back(taken(candidate, axis, low));
      if (high != low) resized.push_back(taken(candidate, axis, high));
    }
    candidates = resized;
  }
  Value y = site.result();
  const auto nearer = [](double a, double b, double t) {
    return std::abs(b - t) < std::abs(a - t) ? b : a;
  };
  for (const Tensor& candidate : candidates)
    y.data = transform(y.data.type(), nearer, y.data, candidate, actual);
  return y;
}

void suspect_modes(Site& site) {
  const bool nearest = site.node().get<std::string>("mode", "nearest") == "nearest";
  for (const std::string coordinates :
       {"half_pixel", "asymmetric", "align_corners", "tf_half_pixel_for_nn"}) {
    for (const std::string rounding :
         {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}) {
      site.test(kId, text("the coordinates are ", coordinates, nearest ? ", with " + rounding : ""),
                [&](const Call& c) {
                  return site.run(c, c.inputs,
                                  {{"coordinate_transformation_mode", coordinates},
                                   {"nearest_mode", rounding}});
                });
      if (!nearest) break;
    }
  }
  for (const std::string mode : {"nearest", "linear", "cubic"}) {
    site.test(kId, text("the interpolation is ", mode),
              [&](const Call& c) { return site.run(c, c.inputs, {{"mode", mode}}); });
  }
}

}  // namespace

void suspect_resize(Site& site) {
  if (!site.is({"Resize"})) return;
  const bool nearest = site.node().get<std::string>("mode", "nearest") == "nearest";
  if (nearest && site.is_last() && site.result().shape() == site.suspect().actual.shape()) {
    site.test(
        {.id = kId,
         .text = "a coordinate that lies exactly between two pixels goes to the other one",
         .remedy = "choose sizes whose coordinates have no ties, or pick the pixels with Gather"},
        [&](const Call& c) { return with_ties_either_way(site, c); });
  }
  suspect_scales_from_sizes(site);
  suspect_modes(site);
}

}  // namespace layerdiff
