// Operators whose weights are packed codes of 2 to 8 bits, with a scale for each block.
#pragma once

#include "ops/registry.h"

namespace layerdiff {

void add_packed_weights(Registry& ops);

}  // namespace layerdiff
