#include "diagnosis/acquire/reference_run.h"

namespace layerdiff {

ReferenceRun::ReferenceRun(const Interpreter& interpreter, const Graph& graph,
                           const TensorMap& inputs)
    : padding(interpreter, graph, inputs) {
  Run run(interpreter, graph, inputs);
  for (const std::string& name : graph.computed()) {
    values[name] = run.value_of(name);
    if (values[name]) continue;
    values.clear();
    return;
  }
}

}  // namespace layerdiff
