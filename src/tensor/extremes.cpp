#include <cmath>

#include "tensor/blocks.h"
#include "tensor/format.h"

namespace layerdiff {

bool all_finite(const Tensor& tensor) {
  bool finite = true;
  if (is_float(tensor.type())) each([&](double x) { finite &= std::isfinite(x); }, tensor);
  return finite;
}

LAYERDIFF_VECTORISED double largest_finite(const Tensor& tensor) {
  std::array<double, 16> largest{};
  for_blocks_in_order(tensor.size(), [&](int64_t offset, int64_t count) {
    Block<> block{};
    tensor.read(offset, first(block, count));
    for (size_t i = 0; i < block.size(); i += largest.size()) {
      for (size_t lane = 0; lane < largest.size(); ++lane) {
        const double size = std::abs(block[i + lane]);
        largest[lane] = std::max(largest[lane], size < kInfinity ? size : 0);
      }
    }
  });
  return std::ranges::max(largest);
}

}  // namespace layerdiff
