// Operators that make tensors from shapes and attributes, or give them another type.

#include <algorithm>
#include <cmath>

#include "ops/elementwise.h"
#include "ops/movement.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

Tensor constant_tensor(const Call& c) {
  const Node& node = c.node;
  if (node.has("value")) return node.get<Tensor>("value");
  if (node.has("value_int")) return Tensor::list({c.integer("value_int", 0)}).reshaped({});
  if (node.has("value_ints")) return Tensor::list(node.get<Ints>("value_ints"));
  if (node.has("value_float")) return Tensor::scalar(DType::float32, c.real("value_float", 0));
  if (!node.has("value_floats")) throw Unsupported("a constant that is not a numeric tensor");
  const auto& values = node.get<std::vector<double>>("value_floats");
  return Tensor::of(DType::float32, {std::ssize(values)}, values);
}

Values constant(const Call& c) {
  const Tensor tensor = constant_tensor(c);
  return {c.arithmetic.stored(tensor, tensor.type())};
}

Values constant_of_shape(const Call& c) {
  const Tensor fill = c.node.get("value", Tensor::scalar(DType::float32, 0)).reshaped({});
  return {moved(c.arithmetic.stored(fill, fill.type()),
                [&](const Tensor& t) { return expanded(t, c[0].data.ints()); })};
}

Values shape(const Call& c) {
  const int64_t rank = c[0].rank();
  const auto place = [&](int64_t i) { return std::clamp<int64_t>(i < 0 ? i + rank : i, 0, rank); };
  const int64_t start = place(c.integer("start", 0));
  const int64_t end = std::max(start, place(c.integer("end", rank)));
  return {c.constant(Ints(c[0].shape().begin() + start, c[0].shape().begin() + end))};
}

Values range(const Call& c) {
  const double steps = std::ceil((c[1].data.at(0) - c[0].data.at(0)) / c[2].data.at(0));
  require(std::abs(steps) < 0x1p32, "the range has no end");
  const Value index =
      c.arithmetic.exact(Tensor::list(iota(std::max<int64_t>(std::llround(steps), 0))), c[0].type);
  Value y = c.op("Add", {reshaped(c[0], {}), c.op("Mul", {index, reshaped(c[2], {})})});
  if (y.allowance && is_float(y.type)) {
    // The specification adds the step again and again, so inexact steps pile up.
    const auto piled = [](double a, double i) { return a * (1 + i / 4); };
    y.allowance = transform(y.allowance.type(), piled, y.allowance, index.data);
  }
  return {y};
}

Value cast_to(const Call& c, DType type) {
  const Value& x = c[0];
  if (type == x.type) return x;
  if (type == DType::boolean) return c.op("Not", {c.op("Equal", {x, c.constant(0, x)})});
  if (!is_float(type)) {
    if (is_float(x.type)) {
      Value y = apply(c.arithmetic, {x}, real_kernel<1>([](double v) { return std::trunc(v); }),
                      kJumps, type);
      // The result is undefined for a value that the integer cannot hold.
      const Range range = range_of(type);
      const auto defined = [=](double v, double a) {
        return v > range.low - 1 && v < range.high + 1 ? a : kInfinity;
      };
      if (c.arithmetic.track) y.allowance = transform(DType::float32, defined, x.data, y.allowance);
      return y;
    }
    Value y = x;
    y.data = x.data.as(type);
    y.type = type;
    return y;
  }
  const Format format = format_of(type);
  const bool fp8 = bits_of(type) == 8;
  const double limit = fp8 && c.integer("saturate", 1) != 0 ? format.largest : kInfinity;
  const auto narrow = [=](double v) { return format.round(std::clamp(v, -limit, limit)); };
  if (fp8) return apply(c.arithmetic, {x}, real_kernel<1>(narrow), kJumps, type);
  // A runtime may drop a pair of casts, so the rounding is allowed for rather than demanded.
  Value y = apply(c.arithmetic, {x}, real_kernel<1>([](double v) { return v; }), kRounded, type);
  y.data = transform(y.data.type(), narrow, x.data);
  if (format.unit <= c.arithmetic.formats.of(x.type).unit && is_float(x.type)) y.reach = x.reach;
  return y;
}

}  // namespace

void add_creation(Registry& ops) {
  ops["Constant"] = constant;
  ops["ConstantOfShape"] = constant_of_shape;
  ops["Shape"] = shape;
  ops["Size"] = [](const Call& c) -> Values {
    return {reshaped(c.constant({c[0].data.size()}), {})};
  };
  ops["Range"] = range;
  ops["Cast"] = [](const Call& c) -> Values {
    return {cast_to(c, dtype_from_onnx(c.node.get<int64_t>("to")))};
  };
  ops["CastLike"] = [](const Call& c) -> Values { return {cast_to(c, c[1].type)}; };
}

}  // namespace layerdiff
