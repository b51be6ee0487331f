// The target's tensors, as partners for those of the user's model.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "diagnosis/acquire/taps.h"
#include "diagnosis/align/sketch.h"

namespace layerdiff {

/// A tensor of the target that may hold one of the model's.
struct Partner {
  size_t position = 0;           ///< Among the target's tensors.
  std::optional<Layout> layout;  ///< Set unless the target holds it in the model's shape and order.
  double distance = 0;
};

class Candidates {
 public:
  /// Gives a tensor as real numbers, or an absent one if it cannot.
  using Read = std::function<Tensor(const std::string&)>;

  /// `names` are in the order in which the target computes them.
  Candidates(Names names, Read read);

  [[nodiscard]] const Names& names() const { return names_; }
  /// In the model's layout.
  [[nodiscard]] Tensor read(const Partner& partner) const;
  /// Those that are closer to `ours` than `limit`, reshaped and transposed if need be. The closest
  /// comes first. Indices are alike only if they are equal, and a mask of
  /// infinities is unlike one of large numbers.
  /// With `around`, a position, only some hundreds of each shape are tried, the nearest to it.
  [[nodiscard]] std::vector<Partner> within(double limit, const Tensor& ours,
                                            std::optional<size_t> around = {}) const;

 private:
  struct Sketched {
    size_t position;
    Sketch sketch;
    bool holds_indices;
    bool is_finite;
  };

  Names names_;
  Read read_;
  std::map<Shape, std::vector<Sketched>> by_shape_;
};

/// The order of preference. A partner in another layout must be clearly closer than one without.
bool is_better(const Partner& a, const Partner& b);

}  // namespace layerdiff
