// Operators that rearrange elements in a way that their shapes and attributes decide.

#include <algorithm>
#include <numeric>

#include "ops/movement.h"
#include "ops/registry.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

Values reshape(const Call& c) {
  Shape shape = c.list("shape", 1);
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 0 && c.integer("allowzero", 0) == 0) shape[axis] = c[0].dim(axis);
  }
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    *open = c[0].data.size() / std::max<int64_t>(count_of(shape), 1);
  }
  return {reshaped(c[0], shape)};
}

Values flatten(const Call& c) {
  const int64_t rank = c[0].rank();
  const int64_t axis = c.integer("axis", 1);
  const int64_t cut = axis == rank ? rank : resolve_axis(axis, rank);
  return {reshaped(c[0], {count_of(c[0].shape(), 0, cut), count_of(c[0].shape(), cut, rank)})};
}

Values squeeze(const Call& c) {
  Ints axes = c.list("axes", 1);
  for (int64_t& axis : axes) axis = resolve_axis(axis, c[0].rank());
  Shape shape;
  for (int64_t axis = 0; axis < c[0].rank(); ++axis) {
    const bool drop = axes.empty() ? c[0].dim(axis) == 1 : std::ranges::count(axes, axis) > 0;
    if (!drop) shape.push_back(c[0].dim(axis));
  }
  return {reshaped(c[0], shape)};
}

Values unsqueeze(const Call& c) {
  Ints axes = c.list("axes", 1);
  for (int64_t& axis : axes) axis = resolve_axis(axis, c[0].rank() + std::ssize(axes));
  std::ranges::sort(axes);
  require(std::ranges::adjacent_find(axes) == axes.end(), "an axis is repeated");
  Shape shape = c[0].shape();
  for (const int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return {reshaped(c[0], shape)};
}

Values transpose(const Call& c) {
  Ints reversed = iota(c[0].rank());
  std::ranges::reverse(reversed);
  return {transposed(c[0], c.node.get("perm", reversed))};
}

Values concat(const Call& c) {
  const int64_t axis = resolve_axis(c.node.get<int64_t>("axis"), c[0].rank());
  Values parts;
  for (size_t i = 0; i < c.inputs.size(); ++i) parts.push_back(c[i]);
  return {moved(parts, [&](const std::vector<Tensor>& ts) { return concatenated(ts, axis); })};
}

Values split(const Call& c) {
  const int64_t axis = resolve_axis(c.integer("axis", 0), c[0].rank());
  const int64_t extent = c[0].dim(axis);
  Ints sizes = c.list("split", 1);
  if (sizes.empty()) {
    const int64_t parts = std::ssize(c.node.outputs);
    for (int64_t i = 0; i < parts; ++i) {
      const int64_t size = (extent + parts - 1) / parts;
      sizes.push_back(std::clamp<int64_t>(extent - i * size, 0, size));
    }
  }
  Values parts;
  int64_t begin = 0;
  for (const int64_t size : sizes) {
    require(size >= 0 && size <= extent - begin, "cannot split ", extent, " into ", show(sizes));
    parts.push_back(sliced(c[0], axis, begin, begin + size));
    begin += size;
  }
  require(begin == extent, "cannot split ", extent, " into ", show(sizes));
  return parts;
}

Values slice(const Call& c) {
  const Ints starts = c.list("starts", 1);
  const Ints ends = c.list("ends", 2);
  Ints axes = c.list("axes", 3);
  Ints steps = c.list("steps", 4);
  if (axes.empty()) axes = iota(std::ssize(starts));
  if (steps.empty()) steps.assign(starts.size(), 1);
  require(
      ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
      "starts, ends, axes and steps differ in length");
  Shape shape = c[0].shape();
  Ints strides = strides_of(shape);
  int64_t offset = 0;
  for (size_t i = 0; i < starts.size(); ++i) {
    const int64_t axis = resolve_axis(axes[i], c[0].rank());
    const int64_t extent = shape[axis];
    require(steps[i] != 0, "a step is zero");
    if (extent == 0) continue;
    const int64_t step = std::clamp(steps[i], -extent, extent);
    const auto place = [&](int64_t index, int64_t low, int64_t high) {
      return std::clamp(index < 0 ? index + extent : index, low, high);
    };
    const int64_t start = place(starts[i], 0, step > 0 ? extent : extent - 1);
    const int64_t end = step > 0 ? place(ends[i], 0, extent) : place(ends[i], -1, extent - 1);
    shape[axis] = std::max<int64_t>(0, (end - start + step - (step > 0 ? 1 : -1)) / step);
    offset += start * strides[axis];
    strides[axis] *= step;
  }
  return {moved(c[0], [&](const Tensor& t) { return strided(t, shape, strides, offset); })};
}

Values expand(const Call& c) {
  const Shape shape = broadcast(c[0].shape(), c[1].data.ints());
  return {moved(c[0], [&](const Tensor& t) { return expanded(t, shape); })};
}

Values tile(const Call& c) {
  const Ints repeats = c[1].data.ints();
  require(std::ssize(repeats) == c[0].rank(), "repeats must have one entry for each axis");
  const Ints own = strides_of(c[0].shape());
  Shape pairs;
  Ints strides;
  Shape shape;
  for (int64_t axis = 0; axis < c[0].rank(); ++axis) {
    pairs.insert(pairs.end(), {repeats[axis], c[0].dim(axis)});
    strides.insert(strides.end(), {0, own[axis]});
    shape.push_back(count_of(pairs, 2 * axis, 2 * axis + 2));
  }
  return {moved(c[0], [&](const Tensor& t) { return strided(t, pairs, strides).reshaped(shape); })};
}

/// Where position `i`, perhaps outside an axis, reads from. -1 stands for the constant.
int64_t pad_source(int64_t i, int64_t extent, const std::string& mode) {
  if (i >= 0 && i < extent) return i;
  if (mode == "constant") return -1;
  require(extent > 0, "an empty axis can only be padded with a constant");
  if (mode == "edge" || extent == 1) return std::clamp<int64_t>(i, 0, extent - 1);
  if (mode == "wrap") return (i % extent + extent) % extent;
  require(mode == "reflect", "unknown padding mode '", mode, "'");
  const int64_t phase = std::abs(i) % (2 * extent - 2);
  return phase < extent ? phase : 2 * extent - 2 - phase;
}

Values pad(const Call& c) {
  const Ints pads = c.list("pads", 1);
  const Ints axes = c.has(3) ? c[3].data.ints() : iota(c[0].rank());
  require(pads.size() == 2 * axes.size(), "pads must have two entries for each axis");
  const std::string mode = c.word("mode", "constant");
  const Value fill = c.has(2) && c[2].data.size() > 0 ? c[2] : c.constant(c.real("value", 0), c[0]);
  Value result = c[0];
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = resolve_axis(axes[i], c[0].rank());
    const int64_t before = pads[i];
    const int64_t after = pads[i + axes.size()];
    if (before == 0 && after == 0) continue;
    require(std::min(before, after) > -kMostElements && std::max(before, after) < kMostElements,
            "pads of ", before, " and ", after, " are not possible");
    // Negative pads crop, and the cropped elements are no source for the rest.
    const int64_t cropped = std::max<int64_t>(-before, 0);
    const int64_t kept = result.dim(axis) - cropped + std::min<int64_t>(after, 0);
    Ints sources(count_of(Shape{result.dim(axis) + before + after}));
    for (int64_t j = 0; j < std::ssize(sources); ++j) {
      const int64_t source = pad_source(j - std::max<int64_t>(before, 0), kept, mode);
      sources[j] = source < 0 ? -1 : source + cropped;
    }
    result = moved({result, fill},
                   [&](const std::vector<Tensor>& t) { return taken(t[0], axis, sources, t[1]); });
  }
  return {result};
}

/// Shared by DepthToSpace and SpaceToDepth.
int64_t block_size(const Call& c) {
  const int64_t size = c.node.get<int64_t>("blocksize");
  constexpr int64_t kLargestBlock = 1 << 20;  // Its square is kMostElements.
  require(c[0].rank() == 4 && size > 0 && size < kLargestBlock,
          "needs rank 4 and a positive blocksize");
  return size;
}

Values depth_to_space(const Call& c) {
  const int64_t b = block_size(c);
  const Shape& s = c[0].shape();
  const int64_t depth = s[1] / (b * b);
  const Value y =
      c.word("mode", "DCR") == "DCR"
          ? transposed(reshaped(c[0], {s[0], b, b, depth, s[2], s[3]}), {0, 3, 4, 1, 5, 2})
          : transposed(reshaped(c[0], {s[0], depth, b, b, s[2], s[3]}), {0, 1, 4, 2, 5, 3});
  return {reshaped(y, {s[0], depth, s[2] * b, s[3] * b})};
}

Values space_to_depth(const Call& c) {
  const int64_t b = block_size(c);
  const Shape& s = c[0].shape();
  const Value blocks = reshaped(c[0], {s[0], s[1], s[2] / b, b, s[3] / b, b});
  const Ints order =
      c.word("mode", "DCR") == "DCR" ? Ints{0, 3, 5, 1, 2, 4} : Ints{0, 1, 3, 5, 2, 4};
  return {reshaped(transposed(blocks, order), {s[0], s[1] * b * b, s[2] / b, s[3] / b})};
}

Values dropout(const Call& c) {
  if (c.has(2) && c[2].data.at(0) != 0 && (!c.has(1) || c[1].data.at(0) != 0)) {
    throw Unsupported("its result is random");
  }
  const DType mask = c.node.opset < 10 ? c[0].type : DType::boolean;
  return {c[0], c.arithmetic.exact(expanded(Tensor::scalar(mask, 1), c[0].shape()))};
}

}  // namespace

void add_reshaping(Registry& ops) {
  ops["Identity"] = [](const Call& c) -> Values { return {c[0]}; };
  ops["Dropout"] = dropout;
  ops["Reshape"] = reshape;
  ops["Flatten"] = flatten;
  ops["Squeeze"] = squeeze;
  ops["Unsqueeze"] = unsqueeze;
  ops["Transpose"] = transpose;
  ops["Concat"] = concat;
  ops["Split"] = split;
  ops["Slice"] = slice;
  ops["Expand"] = expand;
  ops["Tile"] = tile;
  ops["Pad"] = pad;
  ops["DepthToSpace"] = depth_to_space;
  ops["SpaceToDepth"] = space_to_depth;
}

}  // namespace layerdiff
