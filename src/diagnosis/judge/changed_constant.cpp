#include "diagnosis/judge/changed_constant.h"

#include <cmath>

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

}  // namespace

std::string changed_constant(const Graph& source, const Layer& layer, const Graph& target,
                             const Layer& stretch) {
  const TensorMap converted = float_constants(target, stretch);
  std::string sentence;
  double largest_change = 0;
  for (const auto& entry : float_constants(source, layer)) {
    const auto namesake = converted.find(entry.first);
    if (namesake == converted.end() || namesake->second.shape() != entry.second.shape()) continue;
    const Format& format = format_of(namesake->second.type());
    const auto compare = [&](double ours, double theirs) {
      const bool held = std::abs(ours) >= format.smallest_normal && std::abs(ours) <= format.largest;
      const double change = std::abs(theirs - ours);
      if (!held || !(change > std::max(format.spacing(ours), largest_change))) return;
      largest_change = change;
      sentence = text("the target model has ", theirs, " in place of ", ours, " in the constant '",
                      entry.first, "', although ", format.name, " can hold that");
    };
    each(compare, aligned(entry.second), aligned(namesake->second));
  }
  return sentence;
}

}  // namespace layerdiff
