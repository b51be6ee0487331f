#pragma once

#include <set>
#include <vector>

#include "diagnosis/replay.h"

namespace layerdiff {

/// The ways in which a recorded tensor could hold one of shape `wanted`. Those that give the same
/// elements in the same order are listed once.
std::vector<Layout> possible_layouts(const Shape& recorded, const Shape& wanted);

/// The possible layout that brings `recorded` closest to `wanted`, if there is any.
std::optional<Layout> closest_layout(const Tensor& recorded, const Tensor& wanted);

/// Whether a layout undoes NHWC, or its like in another rank.
bool is_channel_last(const Layout& layout);

/// Whether the target read an input's bytes as channel-last, to judge by the first tensor of
/// `recording` that shows a difference. `inputs` holds them as they lay. Nothing if none does.
std::optional<bool> was_channel_last(const Interpreter& interpreter, const Graph& graph,
                                     TensorMap inputs, const std::string& input,
                                     const Recording& recording);

/// Decides the layouts of a dump by evidence.
///
/// A permuted tap is either how the dump was written, or what a faulty layer really produced. Only
/// the layers below can tell: they agree with the replay from the one or from the other.
class LayoutFinder {
 public:
  LayoutFinder(Replayer& replayer, const std::vector<Layer>& layers)
      : replayer_(replayer), layers_(layers) {}

  /// Sets the layout of the tap of layer `index`, whose plain replay is `expected`.
  void align(size_t index, const Value& expected);

 private:
  using Reading = std::optional<Layout>;  ///< Nothing: as it was recorded.

  /// Keeps the readings with which the following layers agree best. False if one of those layers
  /// agrees with none of them, and so has a fault of its own.
  bool ask_consumers(size_t index, const Value& expected, std::vector<Reading>& readings) const;
  [[nodiscard]] bool most_taps_are_flat() const;

  Replayer& replayer_;
  const std::vector<Layer>& layers_;
  std::set<Ints> seen_;
};

}  // namespace layerdiff
