#include "diagnosis/judge/variants/attempt.h"

#include <algorithm>
#include <array>

namespace layerdiff {

Attempt::Attempt(const Replayer& replayer, const Layer& layer, const Tensor& actual,
                 const Tensor& slack)
    : replayer(replayer),
      layer(layer),
      actual(actual),
      slack(slack),
      plain(replayer.arithmetic),
      profile(replayer.profile) {
  plain.wide = true;
  expected = with_slack(replayer.replay(layer, plain), slack);
  excess = excess_of(expected, actual, plain);
  const auto has_16_bits = [&](DType type) { return bits_of(plain.formats.of(type).type) == 16; };
  const auto is_narrow_input = [&](const std::string& name) {
    const DType type = replayer.input(layer, name, {}).type;
    return is_float(type) && has_16_bits(type);
  };
  narrow = has_16_bits(expected.type) || std::ranges::any_of(layer.inputs, is_narrow_input);
  plain.wide = !narrow;
}

std::optional<Excess> Attempt::excess_with(const Arithmetic& how,
                                           const Alteration& alteration) const {
  try {
    const Excess found =
        excess_of(with_slack(replayer.replay(layer, how, alteration), slack), actual, how);
    if (found.unjudged != excess.unjudged) return std::nullopt;
    return found;
  } catch (const Unsupported&) {
    return std::nullopt;
  }
}

std::optional<Fit> Attempt::fit(const Arithmetic& how, const Alteration& alteration) const {
  const std::optional<Excess> found = excess_with(how, alteration);
  if (!found || !found->passes()) return std::nullopt;
  return Fit{*found};
}

bool Attempt::is_noise_like(const Texture& noise) const {
  return texture_of(expected, actual).is_like(noise, actual.size());
}

bool Attempt::any_node(bool (*holds)(const Node&)) const {
  return layerdiff::any_node(replayer.graph, layer, holds);
}

bool any_node(const Graph& graph, const Layer& layer, bool (*holds)(const Node&)) {
  return std::ranges::any_of(layer.nodes, [&](size_t id) { return holds(graph.node(id)); });
}

bool multiplies(const Node& node) {
  return std::ranges::any_of(
      std::array{"Conv", "Gemm", "MatMul", "Einsum", "Attention", "LSTM", "GRU", "RNN"},
      [&](const char* part) { return node.op.find(part) != std::string::npos; });
}

}  // namespace layerdiff
