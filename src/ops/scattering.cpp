// Operators that place elements by a rule: one-hot codes, reversals, caches and unpooling.

#include <algorithm>

#include "ops/movement.h"
#include "ops/registry.h"
#include "ops/window.h"

namespace layerdiff {
namespace {

/// 0, 1, 2, ... along one axis of a tensor of `rank`.
Value counting(const Call& c, int64_t count, int64_t axis, int64_t rank) {
  return along_axis(c.constant(iota(count)), axis, rank);
}

Value as_indices(const Call& c, const Value& x) {
  return c.op("Cast", {x}, {{"to", static_cast<int64_t>(DType::int64)}});
}

Values one_hot(const Call& c) {
  require(c[1].data.size() == 1 && c[2].data.size() == 2,
          "the depth must be one number, and the values two");
  const int64_t depth = c[1].data.ints()[0];
  const int64_t axis = resolve_axis(c.integer("axis", -1), c[0].rank() + 1);
  Value indices = c.op("Unsqueeze", {as_indices(c, c[0]), c.constant({axis})});
  if (c.node.opset >= 11)
    indices = c.op("Where", {c.op("Less", {indices, c.constant(Ints{0})}),
                             c.op("Add", {indices, c.constant({depth})}), indices});
  const Value values = reshaped(c[2], {2});
  const auto value = [&](int64_t i) { return reshaped(sliced(values, 0, i, i + 1), {}); };
  return {c.op("Where", {c.op("Equal", {indices, counting(c, depth, axis, indices.rank())}),
                         value(1), value(0)})};
}

Values hardmax(const Call& c) {
  const bool flattens = c.node.opset < 13;
  const Value x = flattens ? c.op("Flatten", {c[0]}, {{"axis", c.integer("axis", 1)}}) : c[0];
  const int64_t axis = resolve_axis(flattens ? 1 : c.integer("axis", -1), x.rank());
  const Value first = c.op("ArgMax", {x}, {{"axis", axis}});
  const Value hot = c.op("Equal", {trusted(first), counting(c, x.dim(axis), axis, x.rank())});
  const Value y = reshaped(c.op("CastLike", {hot, x}), c[0].shape());
  return {is_uncertain(first) ? unbounded(y) : y};
}

Values eye_like(const Call& c) {
  require(c[0].rank() == 2, "the input must be a matrix");
  const Value above = c.op("Sub", {counting(c, c[0].dim(1), 1, 2),
                                   reshaped(c.constant(iota(c[0].dim(0))), {c[0].dim(0), 1})});
  const Value hot = c.op("Equal", {above, c.constant({c.integer("k", 0)})});
  return {c.op("Cast", {hot}, {{"to", c.integer("dtype", static_cast<int64_t>(c[0].type))}})};
}

Values reverse_sequence(const Call& c) {
  const int64_t time = resolve_axis(c.integer("time_axis", 0), c[0].rank());
  const Value steps = counting(c, c[0].dim(time), time, c[0].rank());
  const Value lengths = along_axis(c[1], c.integer("batch_axis", 1), c[0].rank());
  const Value mirrored = c.op("Sub", {c.op("Sub", {lengths, c.constant(Ints{1})}), steps});
  const Value sources = c.op("Where", {c.op("Less", {steps, lengths}), mirrored, steps});
  return {c.op("GatherElements", {c[0], c.op("Expand", {sources, c.constant(c[0].shape())})},
               {{"axis", time}})};
}

Values tensor_scatter(const Call& c) {
  const int64_t axis = resolve_axis(c.integer("axis", -2), c[0].rank());
  Value places = counting(c, c[1].dim(axis), axis, c[1].rank());
  if (c.has(2)) places = c.op("Add", {places, along_axis(c[2], 0, c[1].rank())});
  if (c.word("mode", "linear") == "circular")
    places = c.op("Mod", {places, c.constant({c[0].dim(axis)})});
  return {c.op("ScatterElements", {c[0], c.op("Expand", {places, c.constant(c[1].shape())}), c[1]},
               {{"axis", axis}})};
}

Value scattered_flat(const Call& c, const Shape& shape, const Value& places, const Value& x,
                     const char* reduction) {
  const Value zeros = c.arithmetic.exact(Tensor::zeros(x.type, {count_of(shape)}));
  const Shape flat{x.data.size()};
  return reshaped(c.op("ScatterElements", {zeros, reshaped(places, flat), reshaped(x, flat)},
                       {{"reduction", reduction}}),
                  shape);
}

Values max_unpool(const Call& c) {
  const Window window = window_attributes(c.node, c[0].shape(), c.node.get<Ints>("kernel_shape"));
  Shape shape = c[0].shape();
  const size_t rank = window.kernel.size();
  for (size_t d = 0; d < rank; ++d)
    shape[2 + d] = (window.input[d] - 1) * window.strides[d] + window.kernel[d] - window.pads[d] -
                   window.pads[d + rank];
  if (c.has(2) && c[2].data.ints() != shape)
    throw Unsupported("runtimes disagree on MaxUnpool with another output_shape");
  return {scattered_flat(c, shape, c[1], c[0], "none")};
}

Values col2im(const Call& c) {
  const Shape image = c[1].data.ints();
  const Shape block = c[2].data.ints();
  require(c[0].rank() == 3 && count_of(block) > 0 && c[0].dim(1) % count_of(block) == 0,
          "the input does not hold blocks of ", show(block));
  Shape shape{c[0].dim(0), c[0].dim(1) / count_of(block)};
  shape.insert(shape.end(), image.begin(), image.end());
  const Window window = window_of(c.node, shape, block);
  require(count_of(window.output) == c[0].dim(2), "the input has ", c[0].dim(2),
          " blocks, and the image ", count_of(window.output));
  const Ints sources = window.sources(0, c[0].dim(2));
  Ints inside = iota(std::ssize(sources));
  std::erase_if(inside, [&](int64_t i) { return sources[i] < 0; });
  const int64_t planes = shape[0] * shape[1];
  Ints places;
  for (int64_t plane = 0; plane < planes; ++plane) {
    for (const int64_t i : inside) places.push_back(plane * count_of(image) + sources[i]);
  }
  const Value kept =
      c.op("Gather", {reshaped(c[0], {planes, std::ssize(sources)}), c.constant(inside)},
           {{"axis", int64_t{1}}});
  return {scattered_flat(c, shape, c.constant(places), kept, "add")};
}

}  // namespace

void add_scattering(Registry& ops) {
  ops["OneHot"] = one_hot;
  ops["Hardmax"] = hardmax;
  ops["EyeLike"] = eye_like;
  ops["ReverseSequence"] = reverse_sequence;
  ops["TensorScatter"] = tensor_scatter;
  ops["MaxUnpool"] = max_unpool;
  ops["Col2Im"] = col2im;
}

}  // namespace layerdiff
