#include "tensor/layout.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "tensor/blocks.h"
#include "tensor/error.h"

namespace layerdiff {
namespace {

/// Merges neighbouring axes that are walked as one, so that the last axis is a long run.
void coalesce(Shape& shape, Ints& strides) {
  Shape merged{1};
  Ints merged_strides{0};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (merged.back() == 1 || merged_strides.back() == strides[axis] * shape[axis]) {
      merged.back() *= shape[axis];
      merged_strides.back() = strides[axis];
    } else {
      merged.push_back(shape[axis]);
      merged_strides.push_back(strides[axis]);
    }
  }
  shape = std::move(merged);
  strides = std::move(merged_strides);
}

int64_t source_offset(int64_t offset, const Shape& shape, const Ints& strides) {
  int64_t source = 0;
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    source += offset % shape[axis] * strides[axis];
    offset /= shape[axis];
  }
  return source;
}

template <class Visit>
void visit_width(DType type, Visit visit) {
  switch (size_of(type)) {
    case 1: return visit(uint8_t{});
    case 2: return visit(uint16_t{});
    case 4: return visit(uint32_t{});
    default: return visit(uint64_t{});
  }
}

/// The elements may be a model's constants, and so lie at any address.
template <class T>
void copy_run(const T* from, T* to, int64_t run, int64_t step) {
  if (step == 1) {
    std::memcpy(to, static_cast<const void*>(from), run * sizeof(T));
  } else if (step == 0) {
    T value;
    std::memcpy(&value, static_cast<const void*>(from), sizeof(T));
    std::fill_n(to, run, value);
  } else {
    for (int64_t i = 0; i < run; ++i) std::memcpy(to + i, from + i * step, sizeof(T));
  }
}

/// Copies `kRuns` runs whose first elements are neighbours, in square tiles.
template <int64_t kRuns, class T>
void copy_band(const T* from, T* to, int64_t run, int64_t step) {
  for (int64_t begin = 0; begin < run; begin += kRuns) {
    const int64_t end = std::min(begin + kRuns, run);
    for (int64_t row = 0; row < kRuns; ++row) {
      for (int64_t i = begin; i < end; ++i)
        std::memcpy(to + row * run + i, from + row + i * step, sizeof(T));
    }
  }
}

}  // namespace

Tensor strided(const Tensor& x, const Shape& shape, const Ints& strides, int64_t offset) {
  Tensor result(x.type(), shape);
  Shape extents = shape;
  Ints steps = strides;
  coalesce(extents, steps);
  const int64_t run = extents.back();
  const int64_t step = steps.back();
  // In a transposition, neighbouring runs read neighbouring elements. Copying a band of runs side
  // by side then uses each cache line once.
  constexpr int64_t kBand = 16;
  const bool transposes = step > 1 && steps.size() > 1 && steps[steps.size() - 2] == 1;
  const int64_t rows = transposes ? extents[extents.size() - 2] : 1;
  if (result.size() == 0) return result;
  constexpr int64_t kElementsPerTask = 1 << 14;
  const int64_t share = run * kBand * std::max<int64_t>(kElementsPerTask / (run * kBand), 1);
  visit_width(x.type(), [&]<class T>(T) {
    parallel_for((result.size() + share - 1) / share, 8 * share, [&](int64_t task) {
      const int64_t end = std::min((task + 1) * share, result.size());
      for (int64_t start = task * share; start < end;) {
        const T* from = x.data<T>() + offset + source_offset(start, extents, steps);
        T* to = result.data<T>() + start;
        if (transposes && rows - start / run % rows >= kBand && start + kBand * run <= end) {
          copy_band<kBand>(from, to, run, step);
          start += kBand * run;
        } else {
          copy_run(from, to, run, step);
          start += run;
        }
      }
    });
  });
  return result;
}

Shape transposed(const Shape& shape, const Ints& order) {
  if (!std::ranges::is_permutation(order, iota(std::ssize(shape)))) {
    throw InputError(text(show(order), " is not an order of the axes of ", show(shape)));
  }
  Shape result;
  for (const int64_t axis : order) result.push_back(shape[axis]);
  return result;
}

Tensor transposed(const Tensor& x, const Ints& order) {
  const Shape shape = transposed(x.shape(), order);
  if (std::ranges::is_sorted(order)) return x;
  return strided(x, shape, transposed(strides_of(x.shape()), order));
}

Ints inverse(const Ints& order) {
  Ints result(order.size());
  for (int64_t i = 0; i < std::ssize(order); ++i) result[order[i]] = i;
  return result;
}

Tensor expanded(const Tensor& x, const Shape& shape) {
  return x.shape() == shape ? x : strided(x, shape, broadcast_strides(x.shape(), shape));
}

Tensor taken(const Tensor& x, int64_t axis, const Ints& indices, const Tensor& fill) {
  Shape shape = x.shape();
  const int64_t extent = std::exchange(shape[axis], std::ssize(indices));
  for (const int64_t index : indices) {
    require(index < extent && index >= (fill ? -1 : 0), "index ", index,
            " is out of range for an axis of ", extent);
  }
  Tensor result(x.type(), shape);
  if (result.size() == 0) return result;
  const int64_t outer = count_of(shape, 0, axis);
  const int64_t inner = count_of(shape, axis + 1, x.rank());
  const Tensor filler = fill ? expanded(fill.as(x.type()).reshaped({}), {inner}) : Tensor();
  const size_t run = inner * size_of(x.type());
  std::byte* to = result.data();
  for (int64_t row = 0; row < outer; ++row) {
    for (const int64_t index : indices) {
      std::memcpy(to, index < 0 ? filler.data() : x.data() + (row * extent + index) * run, run);
      to += run;
    }
  }
  return result;
}

Tensor concatenated(const std::vector<Tensor>& parts, int64_t axis) {
  Shape shape = parts.front().shape();
  shape[axis] = 0;
  for (const Tensor& part : parts) {
    Shape expected = shape;
    if (part.rank() == std::ssize(shape)) expected[axis] = part.dim(axis);
    require(part.shape() == expected && part.type() == parts.front().type(), "cannot join ",
            name_of(part.type()), show(part.shape()), " to ", name_of(parts.front().type()),
            show(parts.front().shape()), " on axis ", axis);
    shape[axis] += part.dim(axis);
  }
  Tensor result(parts.front().type(), shape);
  const int64_t outer = count_of(shape, 0, axis);
  std::byte* to = result.data();
  for (int64_t row = 0; row < outer; ++row) {
    for (const Tensor& part : parts) {
      const size_t run = part.byte_size() / outer;
      std::memcpy(to, part.data() + row * run, run);
      to += run;
    }
  }
  return result;
}

BroadcastReader::BroadcastReader(Tensor x, const Shape& shape)
    : x_(std::move(x)), shape_(shape), strides_(broadcast_strides(x_.shape(), shape)) {
  coalesce(shape_, strides_);
}

template <class T>
void BroadcastReader::read(int64_t offset, std::span<T> out) const {
  // Divisions are slow, so only the last two axes are counted through, and the rest worked out.
  const size_t rank = shape_.size();
  const int64_t rows = rank > 1 ? shape_[rank - 2] : 1;
  const int64_t step = strides_.back();
  int64_t column = rank > 1 ? offset % shape_.back() : offset;
  int64_t row = rank > 1 ? offset / shape_.back() % rows : 0;
  int64_t row_start = rank > 1 ? source_offset(offset - column, shape_, strides_) : 0;
  while (true) {
    const int64_t run = std::min<int64_t>(std::ssize(out), shape_.back() - column);
    const std::span<T> distinct = out.first(step == 0 ? 1 : run);
    if constexpr (std::is_same_v<T, float>) {
      std::ranges::copy(std::span(x_.data<float>() + row_start + column * step, distinct.size()),
                        out.begin());
    } else {
      x_.read(row_start + column * step, distinct);
    }
    if (step == 0) vectorised([to = out.data(), run, x = out[0]] { std::fill_n(to, run, x); });
    out = out.subspan(run);
    if (out.empty()) return;
    offset += run;
    column = 0;
    row = row + 1 < rows ? row + 1 : 0;
    row_start = row > 0 ? row_start + strides_[rank - 2] : source_offset(offset, shape_, strides_);
  }
}

const float* BroadcastReader::floats(int64_t offset, std::span<float> scratch) const {
  if (shape_.size() == 1 && strides_[0] == 1) return x_.data<float>() + offset;
  read(offset, scratch);
  return scratch.data();
}

template void BroadcastReader::read(int64_t, std::span<double>) const;
template void BroadcastReader::read(int64_t, std::span<int64_t>) const;

}  // namespace layerdiff
