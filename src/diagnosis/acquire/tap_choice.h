// Which tensors to tap.
#pragma once

#include "graph/cut.h"

namespace layerdiff {

/// Everything computed, except constants and the insides of DequantizeLinear, operator,
/// QuantizeLinear: a tap there would turn the integer kernel into a float one.
NameSet tappable(const Graph& graph);

/// `available` without the tensors inside a quantised unit whose result is available too.
NameSet outside_units(const Graph& graph, const NameSet& available);

}  // namespace layerdiff
