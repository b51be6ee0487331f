#include "runtime/simulator.h"

#include <utility>

namespace layerdiff {

Simulator::Simulator(Interpreter interpreter, const Format* storage, const Format* accumulator)
    : interpreter_(std::move(interpreter)) {
  if (storage == nullptr) return;
  arithmetic_.storage = storage;
  arithmetic_.accumulator = accumulator;
  arithmetic_.round_nodes = true;
  arithmetic_.round_sums = accumulator != nullptr && accumulator->type == DType::float16;
  arithmetic_.constant_limit = storage->largest;
}

void Simulator::run(const Graph& graph, const Request& request, const Sink& sink) {
  const NameSet wanted(request.taps.begin(), request.taps.end());
  Run run(interpreter_, graph, request.inputs, arithmetic_);
  for (const std::string& name : graph.computed()) {
    if (!wanted.contains(name)) continue;
    const Value value = run.value_of(name);
    if (value && !value.items)
      sink(name,
           value.data.as(is_float(value.type) ? arithmetic_.format(value.type).type : value.type));
  }
}

}  // namespace layerdiff
