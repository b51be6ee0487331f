// Convolutions as matrix products over tiles of unfolded patches.

#include <algorithm>

#include "ops/dot.h"
#include "ops/gemm.h"
#include "ops/movement.h"
#include "ops/window.h"
#include "tensor/parallel.h"

namespace layerdiff {
namespace {

constexpr int64_t kTile = 256;

Shape with_spatial(int64_t batch, int64_t channels, const Shape& spatial) {
  Shape shape{batch, channels};
  shape.insert(shape.end(), spatial.begin(), spatial.end());
  return shape;
}

template <class T>
Tensor convolve(const Window& window, int64_t groups, const Tensor& x, const Tensor& w,
                Summation summation) {
  Tensor y(x.type(), with_spatial(x.dim(0), w.dim(0), window.output));
  const int64_t area = count_of(window.input);
  const int64_t positions = count_of(window.output);
  const int64_t places = count_of(window.kernel);
  const int64_t channels = w.dim(1);
  const int64_t filters = w.dim(0) / groups;
  const int64_t depth = channels * places;
  const bool pointwise =
      places == 1 && window.output == window.input && std::ranges::max(window.pads) == 0;
  const int64_t across = (positions + kTile - 1) / kTile;
  // Eigen is slow on columns that do not fill a vector.
  constexpr int64_t kVector = 8;
  const int64_t width = across > 0 ? ((positions - 1) / across / kVector + 1) * kVector : 1;
  // A small image is split by filters too, so that there is work for a second thread.
  const int64_t height =
      x.dim(0) * across < 4 ? std::clamp<int64_t>(filters / 2, 32, kTile) : kTile;
  const int64_t down = (filters + height - 1) / height;

  const int64_t cost = groups * depth * width * (std::min(filters, height) + 8) / 4;
  parallel_for(x.dim(0) * across * down, cost, [&](int64_t task) {
    const int64_t image = task / (across * down);
    const int64_t filter = task % down * height;
    const int64_t begin = task / down % across * width;
    const int64_t count = std::min(width, positions - begin);
    if (count <= 0) return;
    const Stretches stretches = pointwise ? Stretches() : window.stretches(begin, count);
    Tensor patches(x.type(), {channels, pointwise ? 0 : places * count});
    for (int64_t group = 0; group < groups; ++group) {
      const T* input = x.data<T>() + (image * groups + group) * channels * area;
      for (int64_t channel = 0; channel < channels && !pointwise; ++channel)
        unfold(stretches, window.strides.back(), input + channel * area, T{0},
               patches.data<T>() + channel * places * count);
      multiply(
          Gemm<T>{std::min(height, filters - filter), count, depth,
                  w.data<T>() + (group * filters + filter) * depth, depth,
                  pointwise ? input + begin : patches.data<T>(), pointwise ? area : count,
                  y.data<T>() + ((image * groups + group) * filters + filter) * positions + begin,
                  positions},
          summation);
    }
  });
  return y;
}

/// The adjoint of convolve(): `window` slides over the result, and `w` is [groups, filters *
/// places, channels].
template <class T>
Tensor spread(const Window& window, const Tensor& x, const Tensor& w, Summation summation) {
  const int64_t groups = w.dim(0);
  const int64_t filters = w.dim(1) / count_of(window.kernel);
  const int64_t channels = w.dim(2);
  const int64_t area = count_of(window.input);
  const int64_t positions = count_of(window.output);
  Tensor y = Tensor::zeros(x.type(), with_spatial(x.dim(0), groups * filters, window.input));
  parallel_for(x.dim(0) * groups, w.dim(1) * channels * positions, [&](int64_t task) {
    for (int64_t begin = 0; begin < positions; begin += kTile) {
      const int64_t count = std::min(kTile, positions - begin);
      std::vector<T> patches(w.dim(1) * count);
      multiply(Gemm<T>{w.dim(1), count, channels, w.data<T>() + task % groups * w.dim(1) * channels,
                       channels, x.data<T>() + task * channels * positions + begin, positions,
                       patches.data(), count},
               summation);
      const Ints targets = window.sources(begin, count);
      for (int64_t filter = 0; filter < filters; ++filter) {
        T* plane = y.data<T>() + (task * filters + filter) * area;
        for (int64_t i = 0; i < std::ssize(targets); ++i) {
          if (targets[i] >= 0) plane[targets[i]] += patches[filter * std::ssize(targets) + i];
        }
      }
    }
  });
  return y;
}

Shape kernel_of(const Call& c) {
  require(c[1].rank() > 2, "the weights have no spatial axis");
  return {c[1].shape().begin() + 2, c[1].shape().end()};
}

Value bias_of(const Call& c) { return c.has(2) ? along_axis(c[2], 1, c[0].rank()) : Value(); }

Values conv(const Call& c) {
  const Window window = window_of(c.node, c[0].shape(), kernel_of(c));
  const int64_t groups = c.integer("group", 1);
  require(groups > 0 && c[1].dim(0) % groups == 0 && c[0].dim(1) % groups == 0 &&
              c[0].dim(1) / groups == c[1].dim(1),
          "weights of shape ", show(c[1].shape()), " in ", groups,
          " groups do not fit an input of shape ", show(c[0].shape()));
  const auto apply = [&](const Tensor& x, const Tensor& w, Summation summation) {
    return x.type() == DType::float32 ? convolve<float>(window, groups, x, w, summation)
                                      : convolve<double>(window, groups, x, w, summation);
  };
  constexpr int64_t kFewestWinogradChannels = 8;  // Chosen: with fewer it saves no work.
  const bool winograd = window.kernel == Shape{3, 3} && window.strides == Ints{1, 1} &&
                        c[1].dim(1) >= kFewestWinogradChannels;
  return {dot(c.arithmetic, {apply, count_of(c[1].shape(), 1, c[1].rank()), winograd}, c[0], c[1],
              bias_of(c))};
}

Window transposed_window(const Call& c) {
  Window window = window_attributes(c.node, c[0].shape(), kernel_of(c));
  window.output = window.input;
  const size_t rank = window.kernel.size();
  const Ints extra = c.node.get("output_padding", Ints(rank, 0));
  const Ints wanted = c.node.get("output_shape", Ints());
  require(extra.size() == rank && (wanted.empty() || wanted.size() >= rank),
          "output_padding or output_shape has the wrong length");
  const std::string automatic = c.word("auto_pad", "NOTSET");
  for (size_t d = 0; d < rank; ++d) {
    const int64_t full = window.strides[d] * (window.output[d] - 1) + extra[d] +
                         (window.kernel[d] - 1) * window.dilations[d] + 1;
    if (!wanted.empty() || automatic.starts_with("SAME")) {
      window.input[d] =
          wanted.empty() ? window.output[d] * window.strides[d] : wanted[wanted.size() - rank + d];
      const int64_t total = std::max<int64_t>(full - window.input[d], 0);
      window.pads[d] = automatic == "SAME_UPPER" ? total / 2 : total - total / 2;
    } else {
      window.input[d] = full - window.pads[d] - window.pads[d + rank];
    }
  }
  return window;
}

Values conv_transpose(const Call& c) {
  const Window window = transposed_window(c);
  const int64_t groups = c.integer("group", 1);
  require(groups > 0 && c[0].dim(1) == c[1].dim(0) && c[1].dim(0) % groups == 0,
          "weights of shape ", show(c[1].shape()), " do not fit an input of shape ",
          show(c[0].shape()));
  const int64_t channels = c[1].dim(0) / groups;
  const Value weights = transposed(
      reshaped(c[1], {groups, channels, count_of(c[1].shape(), 1, c[1].rank())}), {0, 2, 1});
  const auto apply = [&](const Tensor& x, const Tensor& w, Summation summation) {
    return x.type() == DType::float32 ? spread<float>(window, x, w, summation)
                                      : spread<double>(window, x, w, summation);
  };
  return {
      dot(c.arithmetic, {apply, channels * count_of(window.kernel)}, c[0], weights, bias_of(c))};
}

}  // namespace

void add_convolutions(Registry& ops) {
  ops["Conv"] = conv;
  ops["ConvTranspose"] = conv_transpose;
}

}  // namespace layerdiff
