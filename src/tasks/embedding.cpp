// The cosine between the two sides' embeddings of each item.

#include <algorithm>

#include "comparators/metrics.h"
#include "tasks/task.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

/// As [items, tokens, features].
Shape tokens_shape(const Tensor& output) {
  Shape shape = without_trailing_ones(output.shape());
  if (std::ssize(shape) == kWithTokenAxis) return shape;
  return {output.size() / shape.back(), 1, shape.back()};
}

/// The sum over an item's real tokens. It has the cosine of their mean.
Tensor pooled(const Tensor& output, int64_t item, const Tensor& mask) {
  const Shape shape = tokens_shape(output);
  std::vector<double> sum(shape[2]);
  std::vector<double> features(shape[2]);
  for (int64_t token = item * shape[1]; token < (item + 1) * shape[1]; ++token) {
    output.read(token * shape[2], features);
    // A product, as users write it, so that a NaN on the padding spoils the embedding.
    const double weight = mask ? mask.at(token) : 1;
    for (size_t i = 0; i < sum.size(); ++i) sum[i] += weight * features[i];
  }
  return Tensor::of(DType::float64, {shape[2]}, sum);
}

bool holds_features(const std::string& /*name*/, const Tensor& output) {
  if (!is_float(output.type()) || output.rank() == 0 || output.size() == 0) return false;
  const Shape shape = without_trailing_ones(output.shape());
  return std::ssize(shape) <= kWithTokenAxis && shape.back() >= 2;
}

}  // namespace

Reading read_embedding(const TaskSample& sample) {
  // What the model has pooled itself is what its users take. BERT's pooler is no such embedding.
  Names picked = sample.pick([](const std::string& name, const Tensor& output) {
    return mentions(name, "embed") && holds_features(name, output) && tokens_shape(output)[1] == 1;
  });
  if (picked.empty()) picked = sample.pick(holds_features, "hidden_state");
  if (picked.empty()) return {};
  const Tensor ours = sample.outputs.at(picked[0]);
  const Shape shape = tokens_shape(ours);
  const bool is_masked = sample.mask && sample.mask.shape() == Shape{shape[0], shape[1]};
  const Tensor mask = is_masked ? sample.mask : Tensor();
  const auto score = [ours, mask, name = picked[0], items = shape[0]](const TensorMap& target) {
    const Tensor& theirs = target.at(name);
    Scored scored;
    for (int64_t item = 0; item < items; ++item) {
      scored.tally.add(ours.shape() == theirs.shape()
                           ? cosine(compare(pooled(ours, item, mask), pooled(theirs, item, mask)))
                           : -1);
    }
    return scored;
  };
  if (shape[1] == 1) return {picked, "one embedding a row", score};
  return {picked, is_masked ? "the mean of the real tokens" : "the mean of the tokens", score};
}

}  // namespace layerdiff
