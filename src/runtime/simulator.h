#pragma once

#include "runtime/backend.h"
#include "runtime/interpreter.h"

namespace layerdiff {

/// The reference interpreter as a backend: exact, or as a simulated 16-bit target.
///
/// A simulated target rounds inputs, weights and each node's results to `storage`. Like the
/// converters of real runtimes, it clamps constants that are too large; results overflow.
class Simulator : public Backend {
 public:
  explicit Simulator(Interpreter interpreter, const Format* storage = nullptr,
                     const Format* accumulator = nullptr);

  void run(const Graph& graph, const Request& request, const Sink& sink) override;

 private:
  Interpreter interpreter_;
  Arithmetic arithmetic_;
};

}  // namespace layerdiff
