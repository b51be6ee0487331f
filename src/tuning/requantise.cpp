#include "tuning/requantise.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "tensor/blocks.h"
#include "tensor/error.h"
#include "tensor/layout.h"

namespace layerdiff {

std::pair<Tensor, Tensor> quantised_rows(const Tensor& rows, int bits) {
  require(rows.rank() == 2 && (bits == 8 || bits == 16),
          "only a matrix can be quantised anew, to 8 or 16 bits");
  const double most = std::ldexp(1.0, bits - 1) - 1;
  std::vector<double> steps(rows.dim(0));
  int64_t i = 0;
  each(
      [&](double w) {
        double& step = steps[i++ / rows.dim(1)];
        step = std::max(step, std::abs(w) / most);
      },
      rows);
  // A row of zeros still needs a scale that can be divided by.
  std::ranges::replace(steps, 0.0, 1.0);
  Tensor scales(DType::float32, {rows.dim(0), 1});
  scales.write(0, std::span<const double>(steps));
  const auto code = [=](double w, double scale) {
    return std::clamp(std::nearbyint(w / scale), -most, most);
  };
  const DType type = bits == 8 ? DType::int8 : DType::int16;
  return {transform(type, code, rows, expanded(scales, rows.shape())), scales};
}

}  // namespace layerdiff
