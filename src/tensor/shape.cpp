#include "tensor/shape.h"

#include <algorithm>
#include <numeric>

#include "tensor/error.h"

namespace layerdiff {

int64_t count_of(std::span<const int64_t> shape) {
  int64_t count = 1;
  bool empty = false;
  for (const int64_t extent : shape) {
    if (extent < 0 || extent > kMostElements / count) {
      throw InputError(text("shape ", show({shape.begin(), shape.end()}), " is not possible"));
    }
    empty |= extent == 0;
    count *= std::max<int64_t>(extent, 1);
  }
  return empty ? 0 : count;
}

int64_t count_of(const Shape& shape, int64_t begin, int64_t end) {
  return count_of(std::span(shape).subspan(begin, end - begin));
}

Ints strides_of(const Shape& shape) {
  Ints strides(shape.size(), 1);
  for (int64_t axis = std::ssize(shape) - 1; axis > 0; --axis) {
    strides[axis - 1] = strides[axis] * shape[axis];
  }
  return strides;
}

Ints unravel(int64_t offset, const Shape& shape) {
  Ints index(shape.size());
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0 && offset > 0; --axis) {
    index[axis] = offset % shape[axis];
    offset /= shape[axis];
  }
  return index;
}

Ints iota(int64_t count) {
  Ints values(count_of(Shape{count}));
  std::iota(values.begin(), values.end(), 0);
  return values;
}

int64_t resolve_axis(int64_t axis, int64_t rank) {
  require(-rank <= axis && axis < rank, "axis ", axis, " is out of range for rank ", rank);
  return axis < 0 ? axis + rank : axis;
}

Shape broadcast(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& other = a.size() >= b.size() ? b : a;
  for (size_t i = 0; i < other.size(); ++i) {
    int64_t& extent = result[result.size() - other.size() + i];
    if (extent == 1) extent = other[i];
    if (other[i] != 1 && other[i] != extent) {
      throw InputError(text("shapes ", show(a), " and ", show(b), " do not broadcast"));
    }
  }
  return result;
}

Ints broadcast_strides(const Shape& from, const Shape& to) {
  if (broadcast(from, to) != to) {
    throw InputError(text("shape ", show(from), " does not broadcast to ", show(to)));
  }
  const Ints own = strides_of(from);
  Ints strides(to.size(), 0);
  for (size_t i = 0; i < from.size(); ++i) {
    if (from[i] != 1) strides[to.size() - from.size() + i] = own[i];
  }
  return strides;
}

std::string show(const Ints& values) {
  std::string result = "[";
  for (size_t i = 0; i < values.size(); ++i) {
    if (i > 0) result += ',';
    result += std::to_string(values[i]);
  }
  return result + "]";
}

}  // namespace layerdiff
