#include "diagnosis/align/sketch.h"

#include <algorithm>
#include <cmath>

#include "diagnosis/measure/excess.h"

namespace layerdiff {

std::optional<Sketch> sketch_of(const Tensor& tensor) {
  // Chosen: so many numbers are not alike by chance, and all pairs of a large model are quick.
  constexpr int64_t kSampled = 128;
  constexpr int64_t kFewestElements = 8;
  constexpr int64_t kStride = 2654435761;  // A prime, so that it keeps in step with no axis.
  if (!tensor || tensor.size() < kFewestElements) return std::nullopt;
  if (!is_float(tensor.type()) && tensor.type() != DType::int64) return std::nullopt;
  Sketch sketch;
  for (int64_t i = 0; i < std::min(kSampled, tensor.size()); ++i)
    sketch.push_back(tensor.at(i * kStride % tensor.size()));
  const auto [least, most] = std::ranges::minmax(sketch);
  return least < most ? std::optional(sketch) : std::nullopt;
}

double distance(const Sketch& ours, const Sketch& theirs) {
  double error = 0;
  double norm = 0;
  for (size_t i = 0; i < ours.size(); ++i) {
    if (std::max(ours[i], theirs[i]) <= -kMaskSize) continue;
    error += (ours[i] - theirs[i]) * (ours[i] - theirs[i]);
    norm += ours[i] * ours[i];
  }
  return std::isnan(error / norm) ? kInfinity : error / norm;
}

double distance(const Tensor& ours, const Tensor& theirs) {
  const auto our_sketch = sketch_of(ours);
  const auto their_sketch = sketch_of(theirs);
  if (!our_sketch || !their_sketch || ours.shape() != theirs.shape()) return kInfinity;
  return distance(*our_sketch, *their_sketch);
}

}  // namespace layerdiff
