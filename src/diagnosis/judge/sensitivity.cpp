#include "diagnosis/judge/sensitivity.h"

#include <algorithm>

#include "diagnosis/judge/layer_format.h"
#include "diagnosis/judge/slight.h"
#include "diagnosis/judge/variants/variants.h"

namespace layerdiff {

double widest_allowance(const Replayer& replayer, const Layer& layer, const Judgement& judgement,
                        const Tensor& actual) {
  const Value& expected = judgement.expected;
  double allowance = judgement.excess.allowance;
  if (!expected || allowance == 0 || judgement.excess.mismatch != Excess::Mismatch::none)
    return allowance;

  // Rounding inside such a layer cannot be told from noise of the narrow format's size.
  const bool stays_fine = judgement.as_declared && !has_inner_results(replayer.graph, layer);
  Arithmetic widest = replayer.arithmetic;
  if (stays_fine) widest.formats.storage = nullptr;
  bool widened = judgement.as_declared && !stays_fine;
  for (const Variant& variant : all_variants()) {
    if (variant.loosen != nullptr && replayer.profile->allows(variant.id))
      widened |= variant.loosen({replayer, layer, expected, *replayer.profile}, widest);
  }
  if (widened) {
    const Excess excess = excess_of(replayer.replay(layer, widest), actual, widest);
    allowance = std::max(allowance, excess.allowance);
  }
  if (!is_float(expected.type) || expected.step) return allowance;
  return std::max(allowance, largest_slight_error(widest.formats.of(expected.type)) / kNormLimit);
}

}  // namespace layerdiff
