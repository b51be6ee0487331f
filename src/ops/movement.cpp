#include "ops/movement.h"

#include <algorithm>
#include <numeric>

#include "tensor/blocks.h"
#include "tensor/error.h"
#include "tensor/layout.h"

namespace layerdiff {

Value moved(const Value& x, const std::function<Tensor(const Tensor&)>& move) {
  Value result = x;
  result.data = move(x.data);
  if (x.allowance) result.allowance = move(x.allowance);
  if (x.step) result.step = move(x.step);
  result.choice = nullptr;
  return result;
}

Value moved(const Values& xs, const std::function<Tensor(const std::vector<Tensor>&)>& move) {
  Value result;
  result.type = xs.front().type;
  result.reach = 0;
  std::vector<Tensor> parts;
  for (const Value& x : xs) {
    parts.push_back(x.data);
    result.reach = std::max(result.reach, x.reach);
  }
  result.data = move(parts);
  if (std::ranges::none_of(xs, [](const Value& x) { return static_cast<bool>(x.allowance); })) {
    return result;
  }
  const DType type = is_float(result.data.type()) ? result.data.type() : DType::float32;
  for (size_t i = 0; i < xs.size(); ++i) {
    parts[i] = xs[i].allowance ? xs[i].allowance.as(type) : Tensor::zeros(type, xs[i].shape());
  }
  result.allowance = move(parts);
  return result;
}

Value reshaped(const Value& x, const Shape& shape) {
  Value result = moved(x, [&](const Tensor& t) { return t.reshaped(shape); });
  result.choice = x.choice;
  return result;
}

Value transposed(const Value& x, const Ints& order) {
  return moved(x, [&](const Tensor& t) { return transposed(t, order); });
}

Value sliced(const Value& x, int64_t axis, int64_t begin, int64_t end) {
  Shape shape = x.shape();
  shape[axis] = end - begin;
  const Ints strides = strides_of(x.shape());
  return moved(x,
               [&](const Tensor& t) { return strided(t, shape, strides, begin * strides[axis]); });
}

Value along_axis(const Value& x, int64_t axis, int64_t rank) {
  if (x.data.size() == 1) return reshaped(x, {});
  Shape shape(rank - resolve_axis(axis, rank), 1);
  shape.front() = x.data.size();
  return reshaped(x, shape);
}

Value stacked(const Values& xs, int64_t axis) {
  Values parts;
  for (const Value& x : xs) {
    if (!x) throw Unsupported("a part of its result could not be computed");
    Shape shape = x.shape();
    shape.insert(shape.begin() + resolve_axis(axis, x.rank() + 1), 1);
    parts.push_back(reshaped(x, shape));
  }
  return moved(parts, [&](const std::vector<Tensor>& ts) {
    return concatenated(ts, resolve_axis(axis, ts.front().rank()));
  });
}

Value sequence_of(Values items) {
  Value sequence = Arithmetic().exact(Tensor::list({}));
  sequence.items = std::make_shared<Values>(std::move(items));
  return sequence;
}

bool is_uncertain(const Value& integers) {
  bool uncertain = false;
  if (integers.allowance) each([&](double a) { uncertain |= a > 0; }, integers.allowance);
  return uncertain;
}

Value unbounded(Value x) {
  const DType type = is_float(x.data.type()) ? x.data.type() : DType::float32;
  x.allowance = expanded(Tensor::scalar(type, kInfinity), x.shape());
  x.reach = kElementLimit;
  return x;
}

Value trusted(Value x) {
  x.allowance = {};
  return x;
}

}  // namespace layerdiff
