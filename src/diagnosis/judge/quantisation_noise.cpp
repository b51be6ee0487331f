#include "diagnosis/judge/quantisation_noise.h"

#include <algorithm>
#include <cmath>

#include "comparators/metrics.h"
#include "diagnosis/judge/variants/symmetric_weights.h"
#include "diagnosis/judge/variants/variants.h"
#include "graph/quantisers.h"
#include "ops/movement.h"
#include "tensor/blocks.h"
#include "tensor/layout.h"

namespace layerdiff {

bool has_16_bit_codes(const Graph& graph, const Layer& layer) {
  return std::ranges::any_of(layer.nodes, [&](size_t id) {
    const Node& node = graph.node(id);
    const auto zero = graph.constants().find(node.inputs.size() > 2 ? node.inputs[2] : "");
    return is_quantiser(node) && zero != graph.constants().end() &&
           bits_of(zero->second.type()) == 16;
  });
}

double against_quantisation_noise(const Replayer& replayer, const Layer& layer,
                                  const Tensor& expected, const Tensor& actual,
                                  const Tensor& fused) {
  // Chosen: a little more than the twice that two correct runs can be apart, and more for a peak.
  constexpr double kNormMargin = 2.5;
  constexpr double kPeakMargin = 6;
  // A 16-bit kernel's own error is many times that of rounding to its codes.
  constexpr double kMarginOf16Bits = 32;
  // Chosen: the noise of this few elements is known only to a factor of two.
  constexpr double kFewElements = 8;
  // Chosen: less noise than this many roundings of fp32 is none to speak of.
  constexpr double kLeastNoise = 32;
  const auto inner = [&](size_t id) {
    return id != layer.nodes.back() && rounds_activations(replayer.graph, replayer.graph.node(id));
  };
  // The last quantiser of a layer that ends in real numbers leaves their step, which is judged.
  const bool ends_in_reals = is_dequantiser(replayer.graph.node(layer.nodes.back()));
  if (std::ranges::count_if(layer.nodes, inner) <= (ends_in_reals ? 1 : 0)) return 0;
  if (identical(expected, actual)) return 0;
  try {
    Arithmetic unrounded;
    unrounded.emulation.quantisers = Quantisers::clip_only;
    const Statistics noise = compare(expected, replayer.replay(layer, unrounded).data);
    // Without noise to speak of, the allowance is the better judge.
    if (noise.incomparable() ||
        relative_l2(noise) < kLeastNoise * replayer.arithmetic.formats.of(DType::float32).unit)
      return 0;
    const double margin = (1 + kFewElements / static_cast<double>(actual.size())) *
                          (has_16_bit_codes(replayer.graph, layer) ? kMarginOf16Bits : 1);
    const auto score = [&](const Tensor& replayed) {
      const Statistics error = compare(replayed, actual);
      return std::max(std::sqrt(mse(error) / mse(noise)) / kNormMargin,
                      max_abs(error) / max_abs(noise) / kPeakMargin) /
             margin;
    };
    const double plain = fused ? std::min(score(expected), score(fused)) : score(expected);
    if (!(plain > 1) || !replayer.profile->allows(kSymmetricWeights)) return plain;
    const Alteration symmetric = symmetric_weights(replayer, layer, {});
    if (symmetric.values.empty()) return plain;
    return std::min(plain, score(replayer.replay(layer, {}, symmetric).data));
  } catch (const Unsupported&) {
    return 0;
  }
}

Excess against_8_bit_noise(const Replayer& replayer, const Layer& layer) {
  // Half a step of a range that is symmetric and, as PyTorch reduces it on x86, has 7 bits.
  constexpr double kHalfStepsToTheLimit = 128;
  const auto noise = [](const Tensor& x) {
    return expanded(Tensor::scalar(DType::float32, largest_finite(x) / kHalfStepsToTheLimit),
                    x.shape());
  };
  const Arithmetic& how = replayer.arithmetic;
  Alteration rounded;
  for (const size_t id : layer.nodes) {
    for (const std::string& name : replayer.graph.node(id).inputs) {
      const auto constant = replayer.graph.constants().find(name);
      const bool weights =
          constant != replayer.graph.constants().end() && constant->second.rank() > 1;
      if (!weights && !std::ranges::binary_search(layer.inputs, name)) continue;
      const Value x = weights ? how.exact(constant->second) : replayer.input(layer, name, how);
      if (!is_float(x.type)) continue;
      rounded.values[name] = with_slack(x, noise(x.data));
      rounded.values[name].reach = kElementLimit;
    }
  }
  const Value expected = replayer.replay(layer, how, rounded);
  return excess_of(with_slack(expected, noise(expected.data)), replayer.actual(layer), how);
}

}  // namespace layerdiff
