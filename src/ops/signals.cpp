// Fourier transforms as matrix products, and the mel filter bank.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/movement.h"
#include "ops/registry.h"
#include "tensor/blocks.h"
#include "tensor/interrupt.h"

namespace layerdiff {
namespace {

int64_t whole(const Value& x) {
  require(x.data.size() == 1, "a length must be one number");
  return x.data.ints()[0];
}

struct Transform {
  int64_t length;
  bool inverse;
  bool onesided;
};

/// `x` is [..., samples, 1 or 2]. An inverse that is one-sided takes half a spectrum to a real
/// signal.
Value fourier(const Call& c, const Value& x, const Transform& t) {
  constexpr int64_t kLongest = 8192;
  const int64_t parts = x.dim(-1);
  require(t.length > 0 && (parts == 1 || parts == 2),
          "the signal must be real or complex, and not empty");
  if (t.length > kLongest) throw Unsupported("a transform of more than 8192 samples");
  const bool to_real = t.inverse && t.onesided;
  const int64_t used = std::min(x.dim(-2), to_real ? t.length / 2 + 1 : t.length);
  const int64_t bins = t.onesided && !t.inverse ? t.length / 2 + 1 : t.length;
  const int64_t results = to_real ? 1 : 2;
  Tensor matrix(DType::float64, {used * parts, bins * results});
  for (int64_t i = 0; i < matrix.size(); ++i) {
    allow_interrupt(1);
    const int64_t row = i / (bins * results);
    const int64_t n = row / parts;
    const int64_t k = i / results % bins;
    const double turns = static_cast<double>(n * k % t.length) / static_cast<double>(t.length);
    // Multiplying by i, and taking the imaginary part, are each a quarter turn.
    const double angle =
        2 * std::numbers::pi *
        ((t.inverse ? turns : -turns) + static_cast<double>(row % parts - i % results) / 4);
    const double mirrored = to_real && n != 0 && 2 * n != t.length ? 2 : 1;
    matrix.data<double>()[i] =
        mirrored * std::cos(angle) / (t.inverse ? static_cast<double>(t.length) : 1);
  }
  Shape shape(x.shape().begin(), x.shape().end() - 2);
  const Value rows = reshaped(sliced(x, x.rank() - 2, 0, used), {count_of(shape), used * parts});
  Value y = c.op("MatMul", {rows, c.arithmetic.exact(matrix, x.type)});
  if (y.allowance) {
    // A fast transform spreads its errors over all bins. Its twiddles, or Bluestein's chirps, are
    // computed from angles that grow with the length.
    const Value norm =
        c.op("Expand", {c.op("ReduceL2", {rows}, {{"axes", Ints{1}}}), c.constant(y.shape())});
    const auto length = static_cast<double>(t.length);
    const double unit =
        c.arithmetic.formats.of(x.type).unit * (4 + 2 * length) / (t.inverse ? length : 1);
    y.allowance = transform(
        y.data.type(), [=](double a, double n) { return a + unit * n; }, y.allowance, norm.data);
  }
  shape.insert(shape.end(), {bins, results});
  return reshaped(y, shape);
}

Values dft(const Call& c) {
  require(c[0].rank() >= 2, "the input has no axis of samples");
  const int64_t given = c.has(2) ? whole(c[2]) : c.integer("axis", c.node.opset < 20 ? 1 : -2);
  const int64_t axis = resolve_axis(given, c[0].rank());
  require(axis < c[0].rank() - 1, "the last axis holds the real and imaginary parts");
  Ints order = iota(c[0].rank());
  std::swap(order[axis], order[order.size() - 2]);
  Transform t{c[0].dim(axis), c.integer("inverse", 0) != 0, c.integer("onesided", 0) != 0};
  if (t.inverse && t.onesided) t.length = 2 * (t.length - 1);
  if (c.has(1)) t.length = whole(c[1]);
  return {transposed(fourier(c, transposed(c[0], order), t), order)};
}

Values stft(const Call& c) {
  const Value signal = c[0].rank() == 2 ? reshaped(c[0], {c[0].dim(0), c[0].dim(1), 1}) : c[0];
  const int64_t hop = whole(c[1]);
  const int64_t length = c.has(3) ? whole(c[3]) : c[2].dim(0);
  require(signal.rank() == 3 && hop > 0 && length > 0 && length <= signal.dim(1),
          "the frames do not fit the signal");
  const int64_t count = (signal.dim(1) - length) / hop + 1;
  Ints samples = iota(count_of(Shape{count, length}));
  for (int64_t& i : samples) i = i / length * hop + i % length;
  Value frames = c.op("Gather", {signal, reshaped(c.constant(samples), {count, length})},
                      {{"axis", int64_t{1}}});
  if (c.has(2)) frames = c.op("Mul", {frames, reshaped(c[2], {length, 1})});
  return {fourier(c, frames, {length, false, c.integer("onesided", 1) != 0})};
}

Values mel_matrix(const Call& c) {
  const int64_t bands = whole(c[0]);
  const int64_t length = whole(c[1]);
  const auto mel = [&](size_t i) {
    return 2595 * std::log10(1 + c[i].data.reshaped({}).at(0) / 700);
  };
  Tensor y = Tensor::zeros(DType::float64, {length / 2 + 1, bands});
  const auto bin = [&](int64_t edge) {
    const double at =
        mel(3) + static_cast<double>(edge) * (mel(4) - mel(3)) / static_cast<double>(bands + 2);
    return std::floor(static_cast<double>(length + 1) * 700 * (std::pow(10, at / 2595) - 1) /
                      static_cast<double>(whole(c[2])));
  };
  for (int64_t i = 0; i < y.size(); ++i) {
    const int64_t row = i / bands;
    const auto f = static_cast<double>(row);
    const double low = bin(i % bands);
    const double peak = bin(i % bands + 1);
    const double high = bin(i % bands + 2);
    const double slope = f < peak ? (f - low) / (peak - low) : (high - f) / (high - peak);
    y.data<double>()[i] = f == peak ? 1 : std::max(slope, 0.0);
  }
  return {c.arithmetic.stored(y, dtype_from_onnx(c.integer("output_datatype", 1)))};
}

}  // namespace

void add_signals(Registry& ops) {
  ops["DFT"] = dft;
  ops["STFT"] = stft;
  ops["MelWeightMatrix"] = mel_matrix;
}

}  // namespace layerdiff
