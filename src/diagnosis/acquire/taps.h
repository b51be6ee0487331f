#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "diagnosis/acquire/observation.h"
#include "graph/cut.h"

namespace layerdiff {

/// How a recorded tensor is brought into the graph's layout: reshape, then transpose.
struct Layout {
  Shape shape;
  Ints order;

  [[nodiscard]] Tensor apply(const Tensor& recorded) const;
};

/// What the target tells of a tap's layout, for when the tap's shape fits several.
enum class LayoutHint : uint8_t { none, maybe_channel_last, own };

/// The target's tensors for one sample, by their names in the graph.
class Taps {
 public:
  /// What is known of one tap. All but the name and the hint is learnt as the walk reaches it.
  struct Tap {
    std::string recorded_name;
    LayoutHint hint = LayoutHint::none;
    std::optional<Layout> layout;
    std::optional<DType> declared;
    bool exact = false;  ///< Its layer cannot have rounded it.
    Tensor unrounded;    ///< If it overflowed: what its consumers may have read instead.
  };

  /// `names` maps the graph's names to the recorded ones.
  Taps(TensorMap inputs, std::vector<Batch> batches,
       const std::map<std::string, std::string>& names);

  [[nodiscard]] const NameSet& tensors() const { return tensors_; }
  [[nodiscard]] const Tap& operator[](const std::string& tensor) const { return taps_.at(tensor); }
  Tap& operator[](const std::string& tensor) { return taps_.at(tensor); }
  void drop(const std::string& tensor);
  /// Adds a tap, or replaces it. Its recording may hold other values than before.
  void put(const std::string& tensor, Tap tap);
  /// Adds a tensor that the target did not give, as it follows from those that it did.
  void add_computed(const std::string& tensor, Tensor value);

  /// The graph's inputs as the target had them.
  [[nodiscard]] const TensorMap& inputs() const { return inputs_; }
  void set_input(const std::string& name, Tensor tensor) { inputs_[name] = std::move(tensor); }

  [[nodiscard]] size_t batch_of(size_t node) const;
  /// In the graph's layout, from the run in which the layer that ends at `node` is judged.
  [[nodiscard]] Tensor read(const std::string& tensor, size_t node) const;
  [[nodiscard]] Tensor read_as_recorded(const std::string& tensor, size_t node) const;

 private:
  struct Recent {
    std::string tensor;
    size_t batch;
    Tensor value;
  };

  TensorMap inputs_;
  std::vector<Batch> batches_;
  std::map<std::string, Tap> taps_;
  NameSet tensors_;
  TensorMap computed_;
  mutable std::deque<Recent> recent_;
};

}  // namespace layerdiff
