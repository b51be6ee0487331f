#include "diagnosis/acquire/taps.h"

#include <utility>

#include "tensor/layout.h"

namespace layerdiff {

Tensor Layout::apply(const Tensor& recorded) const {
  return transposed(recorded.reshaped(shape), order);
}

Taps::Taps(TensorMap inputs, std::vector<Batch> batches,
           const std::map<std::string, std::string>& names)
    : inputs_(std::move(inputs)), batches_(std::move(batches)) {
  for (const auto& [tensor, recorded] : names) {
    taps_[tensor].recorded_name = recorded;
    tensors_.insert(tensor);
  }
}

void Taps::drop(const std::string& tensor) { tensors_.erase(tensor); }

void Taps::put(const std::string& tensor, Tap tap) {
  taps_[tensor] = std::move(tap);
  tensors_.insert(tensor);
  std::erase_if(recent_, [&](const Recent& recent) { return recent.tensor == tensor; });
}

void Taps::add_computed(const std::string& tensor, Tensor value) {
  taps_[tensor] = {};
  tensors_.insert(tensor);
  computed_[tensor] = std::move(value);
}

size_t Taps::batch_of(size_t node) const {
  size_t batch = 0;
  while (batch + 1 < batches_.size() && batches_[batch + 1].first_node <= node) ++batch;
  return batch;
}

Tensor Taps::read_as_recorded(const std::string& tensor, size_t node) const {
  // A tap is mostly read again at once, as the input of the next layer.
  constexpr size_t kKept = 3;
  if (const auto computed = computed_.find(tensor); computed != computed_.end())
    return computed->second;
  const size_t batch = batch_of(node);
  for (const Recent& recent : recent_) {
    if (recent.tensor == tensor && recent.batch == batch) return recent.value;
  }
  if (recent_.size() == kKept) recent_.pop_front();
  recent_.push_back(
      {tensor, batch, batches_[batch].recording->read(taps_.at(tensor).recorded_name)});
  return recent_.back().value;
}

Tensor Taps::read(const std::string& tensor, size_t node) const {
  const Tensor recorded = read_as_recorded(tensor, node);
  const std::optional<Layout>& layout = taps_.at(tensor).layout;
  return layout ? layout->apply(recorded) : recorded;
}

}  // namespace layerdiff
