// A format belongs to a layer. A target that works in 16 bits may still compute some layers in
// fp32, and those are held to fp32.
#pragma once

#include "diagnosis/judge/judgement.h"

namespace layerdiff {

/// Takes a layer's judgement in the run's narrow format. If the layer passed, but shows no sign of
/// that format, it is judged again as the graph declares it.
Judgement in_own_format(Replayer& replayer, const Layer& layer, const Tensor& actual,
                        const Judgement& narrow);

/// Whether the layer has results of its own, before the last, that a target could round.
bool has_inner_results(const Graph& graph, const Layer& layer);

/// A replayer that works in the format in which the layer was judged.
Replayer replayer_for(Replayer replayer, const Judgement& judgement);

}  // namespace layerdiff
