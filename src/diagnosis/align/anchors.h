// Which tensors of a converted or quantised model stand for which of the user's model.
#pragma once

#include <map>
#include <string>

#include "diagnosis/acquire/taps.h"
#include "ops/value.h"

namespace layerdiff {

/// A tensor of the user's model and its forms in the target's: before and after Cast,
/// QuantizeLinear and DequantizeLinear.
struct Anchor {
  Names forms;
  std::string tap;  ///< The last form that was tapped, which is what the next layer reads.
  std::optional<Layout> layout;  ///< Set if the target holds it reshaped or transposed.
  Shape held_shape;              ///< The tap's, in that case.

  /// From the order of the target's axes to that of the user's, and back.
  [[nodiscard]] Value in_source_order(const Value& x) const;
  [[nodiscard]] Value in_target_order(const Value& x) const;
};

/// By the tensor's name in the user's model.
using Anchors = std::map<std::string, Anchor>;

/// Goes by names, which are a guess until the values have confirmed them. `map` holds the user's
/// word, from a target tensor to the user's.
Anchors find_anchors(const Graph& source, const Graph& target, const NameSet& tapped,
                     const NameMap& map);

/// `found` with each tap's other forms: before and after the quantisers next to it. Those that
/// another anchor of `found` or `named` has are left to that one.
Anchors with_quantised_forms(const Graph& target, const NameSet& tapped, const Anchors& named,
                             Anchors found);

/// Whether the two graphs lead from anchor to anchor in the same way. Two exports of one model
/// number their tensors alike only if they do.
bool have_same_skeleton(const Graph& source, const Graph& target, const Anchors& anchors);

/// The target's taps as real numbers, under the names of the user's model.
class AnchoredRecording : public Recording {
 public:
  AnchoredRecording(const Graph& target, const Taps& taps, const Anchors& anchors)
      : target_(target), taps_(taps), anchors_(anchors) {}

  [[nodiscard]] Names names() const override;
  [[nodiscard]] Tensor read(const std::string& name) const override;

 private:
  const Graph& target_;
  const Taps& taps_;
  const Anchors& anchors_;
};

}  // namespace layerdiff
