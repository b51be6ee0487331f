#include "diagnosis/measure/texture.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tensor/blocks.h"

namespace layerdiff {
namespace {

double offset_share(const std::vector<double>& errors, double energy, const Shape& shape,
                    int64_t axis) {
  const int64_t inner = count_of(shape, axis + 1, std::ssize(shape));
  std::vector<double> sums(shape[axis]);
  for (int64_t i = 0; i < std::ssize(errors); ++i) sums[i / inner % shape[axis]] += errors[i];
  const double chance = static_cast<double>(sums.size()) / static_cast<double>(errors.size());
  return std::inner_product(sums.begin(), sums.end(), sums.begin(), 0.0) * chance / energy - chance;
}

}  // namespace

bool Texture::is_like(const Texture& noise, int64_t count) const {
  // All chosen. A gain or offsets may explain more of a few elements by chance, and twice what they
  // explain of the noise.
  constexpr double kElementsByChance = 8;
  constexpr double kTimesTheNoise = 2;
  // Noise touches many elements: at least this share of those that `noise` touches.
  constexpr double kLeastSpread = 1.0 / 8;
  const double chance = kOrderlyShare + kElementsByChance / static_cast<double>(count);
  return gain <= chance + kTimesTheNoise * noise.gain &&
         offsets <= chance + kTimesTheNoise * noise.offsets &&
         spread >= kLeastSpread * noise.spread;
}

Texture texture_of(const Value& expected, const Tensor& actual) {
  std::vector<double> errors;
  double energy = 0;
  double signal = 0;
  double along = 0;
  double over = 0;
  double live = 0;
  each(
      [&](double y, double a, double t) {
        const double error = std::isfinite(t - y) ? t - y : 0;
        errors.push_back(error);
        energy += error * error;
        signal += std::isfinite(y) ? y * y : 0;
        along += error != 0 ? error * y : 0;
        over += std::abs(error) > a ? 1 : 0;
        live += y != 0 ? 1 : 0;
      },
      expected.data, expected.allowance, actual);
  if (energy == 0 || signal == 0) return {};
  Texture texture{along * along / (energy * signal), 0, over / live};
  for (const int64_t axis : {int64_t{1}, expected.rank() - 1}) {
    if (axis < 0 || axis >= expected.rank()) continue;
    texture.offsets =
        std::max(texture.offsets, offset_share(errors, energy, expected.shape(), axis));
  }
  return texture;
}

}  // namespace layerdiff
