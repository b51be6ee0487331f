// How large a fault a passing layer could hide.
#pragma once

#include "diagnosis/judge/judgement.h"

namespace layerdiff {

/// The layer's allowance, relative to its tensor, under the widest variants that the target's
/// profile allows. It is also no less than what could pass as a remark.
double widest_allowance(const Replayer& replayer, const Layer& layer, const Judgement& judgement,
                        const Tensor& actual);

}  // namespace layerdiff
