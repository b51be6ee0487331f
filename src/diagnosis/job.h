#pragma once

#include <vector>

#include "comparators/threshold.h"
#include "diagnosis/budget.h"
#include "diagnosis/options.h"
#include "diagnosis/profile.h"
#include "graph/place.h"
#include "runtime/interpreter.h"

namespace layerdiff {

/// What is the same for every sample of a diagnosis.
struct Job {
  /// Throws InputError if the options do not fit the graph, or cannot be read.
  Job(GraphPtr graph, Interpreter interpreter, Options options);

  /// The graph that the target runs.
  [[nodiscard]] const Graph& executed() const {
    return converted() ? *options.target_graph : *graph;
  }
  /// Whether that is another one than the user's.
  [[nodiscard]] bool converted() const { return options.target_graph != nullptr; }
  /// Whether the layer is never blamed: the user ignores it, or no output that matters reads it.
  [[nodiscard]] bool ignores(const Place& place) const;
  /// Throws OutOfTime once the time is up, as the interpreter does.
  void require_time() const;

  GraphPtr graph;  ///< The user's.
  Interpreter interpreter;
  Options options;
  const Profile* profile;
  std::vector<Threshold> thresholds;
  Budget budget;
  Names outputs;   ///< Those that matter, in the graph's order.
  NameSet unread;  ///< The tensors that only the other outputs read.
};

/// Whether a pattern matches the layer's name, its tensor or one of its nodes.
bool is_ignored(const Place& place, const Names& patterns);

}  // namespace layerdiff
