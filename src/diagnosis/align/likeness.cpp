#include "diagnosis/align/likeness.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "diagnosis/align/coding.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

/// Chosen: so many numbers are not alike by chance, and all pairs of a large model are quick.
constexpr int64_t kSampled = 128;
constexpr int64_t kFewestElements = 8;
/// Of the squared norm. It is 20 dB, which a quantised model's outputs must reach too.
constexpr double kMostDistant = 0.01;

/// A few elements of a tensor, from places that depend on its size alone.
struct Sketch {
  std::string tensor;
  std::vector<double> values;
};

std::optional<Sketch> sketch_of(const std::string& name, const Tensor& tensor) {
  constexpr int64_t kStride = 2654435761;  // A prime, so that it keeps in step with no axis.
  if (!tensor || !is_float(tensor.type()) || tensor.size() < kFewestElements) return std::nullopt;
  Sketch sketch{name, {}};
  for (int64_t i = 0; i < std::min(kSampled, tensor.size()); ++i)
    sketch.values.push_back(tensor.at(i * kStride % tensor.size()));
  const auto [least, most] = std::ranges::minmax(sketch.values);
  return least < most ? std::optional(sketch) : std::nullopt;
}

/// The squared error over the squared norm. NaN if either holds one.
double distance(const Sketch& ours, const Sketch& theirs) {
  double error = 0;
  double norm = 0;
  for (size_t i = 0; i < ours.values.size(); ++i) {
    error += std::pow(ours.values[i] - theirs.values[i], 2);
    norm += std::pow(ours.values[i], 2);
  }
  return error / norm;
}

/// The tensors that depend on the inputs and are not in `taken`, in the graph's order.
Names remaining(const Graph& graph, const NameSet& taken) {
  Names names = graph.computed();
  std::erase_if(names,
                [&](const auto& name) { return taken.contains(name) || graph.is_static(name); });
  return names;
}

/// Absent if the reference cannot read the tap's form.
Tensor real_tap(const Replayer& target, const std::string& name) {
  try {
    const Tensor tap = target.taps.read(name, target.graph.producer(name).value_or(0));
    return Coding(target.graph, name).real_numbers(tap);
  } catch (const Unsupported&) {
    return {};
  }
}

using SketchesByShape = std::map<Shape, std::vector<Sketch>>;

SketchesByShape sketch_reference(const Graph& source, const Replayer& target, const Names& wanted) {
  SketchesByShape sketches;
  Run run(target.interpreter, source, target.taps.inputs());
  for (const std::string& name : wanted) {
    const Tensor tensor = run.value_of(name).data;
    if (const auto sketch = sketch_of(name, tensor)) sketches[tensor.shape()].push_back(*sketch);
  }
  return sketches;
}

class Pairing {
 public:
  explicit Pairing(SketchesByShape candidates) : candidates_(std::move(candidates)) {}

  /// Pairs the tap with the nearest candidate that has no better partner, and of equal ones with
  /// the earliest. Returns whether there is one.
  bool offer(const Anchor& anchor, const Tensor& tap) {
    const Tensor tensor = anchor.in_source_order({tap}).data;
    const auto sketch = sketch_of(anchor.tap, tensor);
    if (!sketch) return false;
    std::string nearest;
    double least = kMostDistant;
    for (const Sketch& candidate : candidates_[tensor.shape()]) {
      const double apart = distance(candidate, *sketch);
      const auto rival = distances_.find(candidate.tensor);
      if (!(apart < least) || (rival != distances_.end() && rival->second <= apart)) continue;
      nearest = candidate.tensor;
      least = apart;
    }
    if (nearest.empty()) return false;
    anchors_[nearest] = anchor;
    distances_[nearest] = least;
    return true;
  }

  [[nodiscard]] const Anchors& anchors() const { return anchors_; }

 private:
  SketchesByShape candidates_;
  Anchors anchors_;
  std::map<std::string, double> distances_;
};

}  // namespace

Anchors propose_by_values(const Graph& source, const Replayer& target, const Anchors& named) {
  NameSet paired;
  NameSet forms;
  for (const auto& [name, anchor] : named) {
    paired.insert(name);
    forms.insert(anchor.forms.begin(), anchor.forms.end());
  }
  const Names ours = remaining(source, paired);
  Names theirs = remaining(target.graph, forms);
  std::erase_if(theirs, [&](const auto& name) { return !target.taps.tensors().contains(name); });
  if (ours.empty() || theirs.empty()) return {};

  Pairing pairing(sketch_reference(source, target, ours));
  for (const std::string& name : theirs) {
    const Tensor real = real_tap(target, name);
    if (!real || pairing.offer({{name}, name}, real) || real.rank() != kImageRank) continue;
    if (!target.graph.is_output(name)) pairing.offer({{name}, name, true}, real);
  }
  return pairing.anchors();
}

NameMap misnamed_taps(const Replayer& target, const Names& taps) {
  const Graph& graph = target.graph;
  if (taps.empty()) return {};
  SketchesByShape reference = sketch_reference(graph, target, remaining(graph, {}));
  Pairing pairing(reference);
  for (const std::string& name : taps) {
    const Tensor tap = target.taps.read(name, graph.producer(name).value_or(0));
    const auto sketch = sketch_of(name, tap);
    const auto is_namesake = [&](const Sketch& ours) {
      return ours.tensor == name && distance(ours, *sketch) < kMostDistant;
    };
    if (sketch && std::ranges::none_of(reference[tap.shape()], is_namesake))
      pairing.offer({{name}, name}, tap);
  }
  NameMap holds;
  for (const auto& [tensor, anchor] : pairing.anchors()) holds[anchor.tap] = tensor;
  return holds;
}

}  // namespace layerdiff
