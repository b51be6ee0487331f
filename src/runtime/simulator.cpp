#include "runtime/simulator.h"

#include <utility>

namespace layerdiff {

Simulator::Simulator(Interpreter interpreter, const Format* storage, const Format* accumulator)
    : interpreter_(std::move(interpreter)) {
  if (storage == nullptr) return;
  arithmetic_.formats.storage = storage;
  arithmetic_.formats.accumulator = accumulator;
  arithmetic_.emulation.round_nodes = true;
  arithmetic_.emulation.round_sums = accumulator != nullptr && accumulator->type == DType::float16;
  arithmetic_.emulation.constant_limit = storage->largest;
}

void Simulator::run(const Graph& graph, const Request& request, const Sink& sink) {
  const NameSet wanted(request.taps.begin(), request.taps.end());
  Run run(interpreter_, graph, request.inputs, arithmetic_);
  for (const std::string& name : graph.computed()) {
    if (!wanted.contains(name)) continue;
    const Value value = run.value_of(name);
    if (value && !value.items)
      sink(name, value.data.as(is_float(value.type) ? arithmetic_.formats.of(value.type).type
                                                    : value.type));
  }
}

}  // namespace layerdiff
