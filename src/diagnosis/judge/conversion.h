// Whether the model that the target runs means what the user's model means.
#pragma once

#include <memory>

#include "diagnosis/acquire/padding.h"
#include "diagnosis/align/anchors.h"
#include "diagnosis/judge/judgement.h"
#include "diagnosis/judge/layer_result.h"

namespace layerdiff {

/// A layer of the user's model against the same stretch of the target's model.
struct Translation {
  Judgement judgement;  ///< Its status is `conversion` where the two differ in meaning.
  Tensor ideal;         ///< What the target's stretch gives if its quantisers lose nothing.
  Tensor slack;         ///< The allowance of that, mostly for its quantised weights.
};

/// The user's model, seen through the taps of the target's.
///
/// Both stretches are computed by the reference from the same inputs, so no kernel of the target
/// has a say, and the rounding of activations is left out.
class Conversion {
 public:
  /// `kernels` replays the target's model. `named` are the anchors that names propose.
  Conversion(const Graph& source, const Replayer& kernels, Anchors named);
  Conversion(const Conversion&) = delete;
  Conversion& operator=(const Conversion&) = delete;

  [[nodiscard]] const Replayer& replayer() const { return *replayer_; }
  [[nodiscard]] const std::vector<Layer>& layers() const { return layers_; }
  [[nodiscard]] const Anchors& anchors() const { return anchors_; }

  [[nodiscard]] Translation translate(const Layer& layer) const;
  /// The same without the tensors, as it was found while the anchors were settled.
  [[nodiscard]] const Judgement& status_of(const Layer& layer) const {
    return statuses_.at(layer.tensor);
  }
  /// The stretch of the target's model that stands for `layer`.
  [[nodiscard]] Layer stretch(const Layer& layer) const;
  /// Splits what a quantised layer loses against `expected`. Nothing for other layers.
  [[nodiscard]] std::optional<Loss> loss(const Layer& layer, const Tensor& expected,
                                         const Padding& padding) const;

 private:
  /// What reaches a stretch's first quantiser. It is the same for all ideal quantisers.
  using Unquantised = std::map<std::string, Value>;

  /// The stretch computed from the layer's inputs, as real numbers. `unquantised` carries most of
  /// the work from one call to the next, which must have the same layer and `track`.
  [[nodiscard]] Value compute(const Layer& layer, Quantisers quantisers, bool track,
                              Unquantised& unquantised) const;
  /// The judgement of a layer that differs, with a note on what is known of the difference.
  [[nodiscard]] Judgement described(const Layer& layer, Judgement judgement) const;
  /// The replayer in whose format the layer's meaning is judged.
  [[nodiscard]] const Replayer& judge_of(const Layer& layer) const;
  /// Gives the tensor an anchor or none, in all that is derived from the anchors.
  void put(const std::string& tensor, const std::optional<Anchor>& anchor);
  /// The same, so that `undo` can take it back.
  void change(const std::string& tensor, const std::optional<Anchor>& anchor);
  void move_anchor(const std::string& from, const std::string& to);
  /// Takes back all changes for the pair that is being settled.
  void undo();
  /// Moves or drops a pair of namesakes whose values differ, if the layers around it then agree.
  void settle_namesake(const std::string& tensor);
  /// Drops a pair that values proposed, unless its layer agrees or is truly the one that differs.
  void settle_lookalike(const std::string& tensor);
  bool differs(const std::string& tensor);
  bool any_differs(const Names& tensors);
  /// The anchors, other than `tensors`, whose layers read one of those. In the graph's order.
  [[nodiscard]] Names readers_of(const NameSet& tensors) const;
  bool try_follower(const std::string& tensor);
  bool try_fold_above(const std::string& tensor);
  bool try_dropping(const std::string& tensor);

  const Graph& source_;
  const Replayer& kernels_;
  Anchors anchors_;
  /// While one pair is settled: each changed tensor, and the anchor that it had.
  std::vector<std::pair<std::string, std::optional<Anchor>>> changes_;
  NameMap anchor_of_form_;
  std::unique_ptr<Replayer> replayer_;
  /// For the stretches that a model with 16-bit floats keeps wide. Null for other models.
  std::unique_ptr<Replayer> wide_replayer_;
  std::vector<Layer> layers_;
  std::map<std::string, Judgement> statuses_;
};

}  // namespace layerdiff
