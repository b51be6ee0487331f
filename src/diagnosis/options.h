#pragma once

#include <functional>
#include <string>

#include "comparators/comparator.h"
#include "graph/place.h"

namespace layerdiff {

struct Options {
  /// The converted or quantised graph that the target runs, if that is not the user's.
  GraphPtr target_graph;
  /// Empty: read from the graph and the values. "model": from the graph alone.
  std::string precision;
  std::string accumulator;  ///< Empty: fp32, with fp16 as a legitimate variant.
  /// Conditions with commas between them, each perhaps after an output's name and a colon. An
  /// output without one has the precision's default.
  std::string budget;
  Names thresholds;
  Names ignore;  ///< Patterns for the names of layers, nodes and tensors.
  NameMap map;   ///< From the target's names to the model's.
  /// The target rounds operands and results to 8 bits, with scales that fit them but are not known.
  bool quantises_blindly = false;
  /// The target is the framework from which the graph was exported, so a fault is the export's.
  bool target_is_source = false;
  Comparators comparators;
  /// Called often, with a stage and how far it is. It may throw to stop the work.
  std::function<void(const std::string& stage, size_t done, size_t total)> progress =
      [](const std::string&, size_t, size_t) {};
  std::string profile;  ///< The name of the target's. Empty: unknown.
  /// The graph's tensors are named by counting, as in `view_3`, so a namesake in another export may
  /// be another tensor.
  bool names_are_counters = false;
  Names outputs;     ///< Those that matter. Empty: all.
  std::string task;  ///< One of `all_tasks()`, or empty.
  /// After the first few samples, a live target's layers are judged only where its outputs' error
  /// is unusual.
  bool screen = false;
  /// Asked before each node. Once it says so, nothing more is computed, and the result says what
  /// was left.
  std::function<bool()> is_out_of_time = [] { return false; };
  /// Called between nodes, at most ten times a second. It may throw to stop the work. To stop it
  /// within a node, see tensor/interrupt.h.
  std::function<void()> pulse = [] {};
  /// Hears of each layer to blame as soon as it is known, with the finding's kind, and perhaps
  /// again.
  std::function<void(const Place& place, const std::string& kind)> announce =
      [](const Place&, const std::string&) {};
};

}  // namespace layerdiff
