// Rounding errors in a sum of K products mostly cancel, so they are modelled as a random walk.
// With S = sum(x^2 w^2), the partial sums have a mean square of about (S + 2y^2)/6, and each
// addition rounds one of them:
//
//   a^2 = inherited + u_sum^2 (S + K (S + 2y^2 + 2 bias^2)/6) + (u y)^2.
//
// The inherited part is sum(a_x^2 w^2 + x^2 a_w^2). Both it and S are the same bilinear map applied
// to squares, so the allowance usually costs one more product.

#include "ops/dot.h"

#include <algorithm>
#include <cmath>

#include "ops/movement.h"
#include "tensor/blocks.h"
#include "tensor/error.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

/// Winograd F(4,3) multiplies by constants up to 8 and mixes the elements of a tile.
constexpr double kWinogradGrowth = 16;
/// Stands for an infinite square, so that a sum of products of two stays finite.
constexpr double kLargestSquare = 1e14;

/// Squares are taken after dividing by this, so that they cannot overflow.
double scale_of(const Value& x) { return std::max(largest_finite(x.data), 1e-150); }

/// f(x / scale, a / scale), kept finite and clear of subnormals, which are slow.
template <class Function>
Tensor squares(const Value& x, double scale, Function f) {
  const double least = x.data.type() == DType::float32 ? 1e-18 : 1e-150;
  const double inverse = 1 / scale;
  const auto bounded = [=](double value, double allowance) {
    const double square = f(value * inverse, allowance * inverse);
    return square > least ? std::min(square, kLargestSquare) : 0;
  };
  return transform(x.data.type(), bounded, x.data, x.allowance);
}

/// The same for (x / scale)^2 alone. Weights are many, so float32 is not widened.
Tensor squares(const Value& x, double scale) {
  constexpr float kLeast = 1e-9;  // The root of the least square above.
  const auto inverse = static_cast<float>(1 / scale);
  if (x.data.type() != DType::float32 || !std::isnormal(inverse))
    return squares({x.data}, scale, [](double v, double) { return v * v; });
  Tensor result(DType::float32, x.shape());
  for_blocks(result.size(), [&](int64_t offset, int64_t count) {
    vectorised([=, from = x.data.data<float>() + offset, to = result.data<float>() + offset] {
      for (int64_t i = 0; i < count; ++i) {
        const float size = std::abs(from[i]) * inverse;
        const float kept = size > kLeast ? size : 0;
        to[i] = std::min(kept * kept, static_cast<float>(kLargestSquare));
      }
    });
  });
  return result;
}

/// Whether the allowance of `w` is no more than one rounding, so that it can ride along with `w`.
bool only_rounded(const Value& w) { return !w.allowance || w.reach <= 1; }

Tensor allowance(const Arithmetic& arithmetic, const Bilinear& map, const Value& x, const Value& w,
                 const Value& bias, const Tensor& y) {
  const double u = arithmetic.formats.of(x.type).unit;
  const double u_sum = arithmetic.formats.of_sums(x.type).unit;
  const auto k = static_cast<double>(map.length);
  // Products of one sign have partial sums of up to sqrt(K S), and errors that need not cancel.
  const double walk = arithmetic.tolerances.coherent_sums ? k * k * k / 64 + k : 1 + k / 6;
  const double growth = arithmetic.tolerances.winograd && map.winograd ? kWinogradGrowth : 1;
  // In units of u^2. The 1 is for weights, which a target may rescale and round again.
  const double own = (1 + walk * (u_sum / u) * (u_sum / u)) * growth * growth;

  const double x_scale = scale_of(x);
  const double w_scale = scale_of(w);
  const double per_u = 1 / u;
  const double per_own = 1 / own;
  const auto with_ride = [=](double v, double a) { return std::max(v * v, a * per_u * a * per_u); };
  const Tensor variance = map.apply(
      squares(x, x_scale,
              [=](double v, double a) { return v * v + a * per_u * a * per_u * per_own; }),
      w.allowance && only_rounded(w) ? squares(w, w_scale, with_ride) : squares(w, w_scale),
      Summation::blocked);
  const Tensor from_w =
      only_rounded(w)
          ? Tensor()
          : map.apply(squares(x, x_scale),
                      squares(w, w_scale, [=](double, double a) { return a * per_u * a * per_u; }),
                      Summation::blocked);

  const double scale = u * x_scale * w_scale;
  const double partial = u_sum * u_sum * (arithmetic.tolerances.coherent_sums ? k * k / 16 : k / 3);
  const Rounding rounding = arithmetic.rounding(x.type);
  const double subnormal_sums =
      u_sum >= u ? std::sqrt(k) * arithmetic.formats.of(x.type).underflow() : 0;
  const auto of_bias = [=](double b, double a_b) {
    return std::sqrt(a_b * a_b + (partial + u * u) * b * b);
  };
  const auto combine = [=](double value, double v, double v_w, double a_b) {
    const double a =
        std::sqrt(scale * scale * (own * v + v_w) + a_b * a_b + (partial + u * u) * value * value) +
        subnormal_sums + rounding.floor(value);
    return std::abs(value) < kInfinity ? a : 0;
  };
  const Tensor from_bias =
      bias ? expanded(transform(y.type(), of_bias, bias.data, bias.allowance), y.shape())
           : Tensor();
  return transform(y.type(), combine, y, variance, from_w, from_bias);
}

void add_in_place(Tensor& y, const Tensor& bias) {
  const BroadcastReader reader(bias.as(y.type()), y.shape());
  for_blocks(y.size(), [&](int64_t offset, int64_t count) {
    const auto add = [count]<class T>(T* out, const T* b) {
      vectorised([=] {
        for (int64_t i = 0; i < count; ++i) out[i] += b[i];
      });
    };
    if (y.type() == DType::float32) {
      Block<float> scratch;
      return add(y.data<float>() + offset, reader.floats(offset, first(scratch, count)));
    }
    Block<> b;
    reader.read(offset, first(b, count));
    add(y.data<double>() + offset, b.data());
  });
}

/// Exact while the sums stay below 2^53.
Value integer_dot(const Bilinear& map, const Value& x, const Value& w, const Value& bias) {
  const Tensor a = x.data.as(DType::float64);
  const Tensor b = w.data.as(DType::float64);
  constexpr double kExactInDouble = 0x1p53;
  if (largest_finite(a) * largest_finite(b) * static_cast<double>(map.length) >= kExactInDouble) {
    throw Unsupported("integer products beyond 2^53");
  }
  Tensor y = map.apply(a, b, Summation::blocked);
  if (bias) add_in_place(y, bias.data);
  Value result;
  result.type = x.type;
  result.data = y.as(DType::int64).as(x.type);
  if (!x.allowance && !w.allowance) return result;
  const auto square = [](const Tensor& t, const Shape& shape) {
    return t ? transform(
                   DType::float64, [](double v) { return v * v; }, t)
             : Tensor::zeros(DType::float64, shape);
  };
  const auto root = [](double p, double q) { return std::ceil(2 * std::sqrt(p + q)); };
  result.allowance =
      transform(DType::float32, root,
                map.apply(square(x.allowance, x.shape()), square(b, {}), Summation::blocked),
                map.apply(square(a, {}), square(w.allowance, w.shape()), Summation::blocked));
  return result;
}

}  // namespace

Value dot(const Arithmetic& arithmetic, const Bilinear& map, const Value& x, const Value& w,
          const Value& bias) {
  require(x.data.type() == w.data.type(), "cannot multiply ", name_of(x.type), " by ",
          name_of(w.type));
  if (!is_float(x.type)) return integer_dot(map, x, w, bias);
  Value result;
  result.type = x.type;
  Summation summation = Summation::blocked;
  if (arithmetic.emulation.round_sums && x.type != DType::float64) {
    const bool half = arithmetic.formats.of_sums(x.type).type == DType::float16;
    summation = half ? Summation::fp16_in_order : Summation::fp32_in_order;
  }
  result.data = map.apply(x.data, w.data, summation);
  if (bias) add_in_place(result.data, bias.data);
  if (arithmetic.track) result.allowance = allowance(arithmetic, map, x, w, bias, result.data);
  return result;
}

}  // namespace layerdiff
