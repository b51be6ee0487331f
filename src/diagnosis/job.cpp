#include "diagnosis/job.h"

#include <fnmatch.h>

#include <algorithm>
#include <utility>

namespace layerdiff {
namespace {

bool glob_matches(const std::string& pattern, const std::string& name) {
  return pattern == name || fnmatch(pattern.c_str(), name.c_str(), FNM_NOESCAPE) == 0;
}

}  // namespace

Job::Job(GraphPtr graph, Interpreter interpreter, Options options)
    : graph(std::move(graph)),
      interpreter(std::move(interpreter)),
      options(std::move(options)),
      profile(&profile_named(this->options.profile)) {
  for (const std::string& condition : this->options.thresholds)
    thresholds.emplace_back(condition, this->options.comparators);
  require(!this->graph->outputs().empty(), "the model has no outputs");
  for (const Graph::Input& input : executed().inputs()) {
    require(this->graph->is_input(input.name), "the target model has the input '", input.name,
            "', which the model lacks; both need the same input names");
  }
}

bool is_ignored(const Place& place, const Names& patterns) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    const auto matches = [&](const std::string& name) { return glob_matches(pattern, name); };
    return matches(place.name) || matches(place.tensor) ||
           std::ranges::any_of(place.nodes, matches);
  });
}

}  // namespace layerdiff
