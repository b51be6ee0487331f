#include "diagnosis/judge/changed_constant.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <sstream>

#include "diagnosis/measure/masks.h"
#include "tensor/blocks.h"
#include "tensor/format.h"

namespace layerdiff {
namespace {

TensorMap float_constants(const Graph& graph, const Layer& layer) {
  TensorMap found;
  for (const size_t id : layer.nodes) {
    for (const std::string& name : graph.node(id).inputs) {
      const auto constant = graph.constants().find(name);
      if (constant != graph.constants().end() && constant->second &&
          is_float(constant->second.type()))
        found.insert(*constant);
    }
  }
  return found;
}

struct Change {
  double from = 0;
  double to = 0;
};

/// Of the elements that the type of `theirs` could hold. Nothing if most have changed within one
/// type, as they do when another layer is folded into the weights.
std::optional<Change> largest_change(const Tensor& ours, const Tensor& theirs) {
  const Format& format = format_of(theirs.type());
  Change largest;
  int64_t changed = 0;
  const auto compare = [&](double from, double to) {
    const bool held = std::abs(from) >= format.smallest_normal && std::abs(from) <= format.largest;
    if (!held || !(std::abs(to - from) > format.spacing(from))) return;
    ++changed;
    if (std::abs(to - from) > std::abs(largest.to - largest.from)) largest = {from, to};
  };
  each(compare, aligned(ours), aligned(theirs));
  const bool folded = ours.type() == theirs.type() && changed > 1 && 2 * changed > ours.size();
  return changed == 0 || folded ? std::nullopt : std::optional(largest);
}

/// With more digits than `text` gives.
std::string digits(double x) {
  std::ostringstream stream;
  stream << x;
  return stream.str();
}

}  // namespace

bool is_mask(const Graph& graph, const Layer& layer) {
  constexpr double kLarge = 1e4;  // The lowest limit that converters clamp to.
  bool large_and_positive = false;
  for (const auto& [name, constant] : float_constants(graph, layer))
    each([&](double x) { large_and_positive |= x > kLarge; }, aligned(constant));
  return !large_and_positive && goes_only_into_softmax(graph, layer.tensor);
}

std::string changed_constant(const Graph& source, const Layer& layer, const Graph& target,
                             const Layer& stretch) {
  const TensorMap converted = float_constants(target, stretch);
  for (const auto& [name, ours] : float_constants(source, layer)) {
    const auto namesake = converted.find(name);
    if (namesake == converted.end() || namesake->second.shape() != ours.shape()) continue;
    if (const auto change = largest_change(ours, namesake->second)) {
      return text("the target model has ", digits(change->to), " in place of ",
                  digits(change->from), " in the constant '", name, "', although ",
                  format_of(namesake->second.type()).name, " can hold that");
    }
  }
  return "";
}

}  // namespace layerdiff
