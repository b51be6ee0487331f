#include "diagnosis/job.h"

#include <algorithm>
#include <chrono>
#include <ranges>
#include <utility>

#include "graph/glob.h"

namespace layerdiff {
namespace {

/// What the nodes compute that `outputs` depend on.
NameSet computed_for(const Graph& graph, const Names& outputs) {
  NameSet needed(outputs.begin(), outputs.end());
  NameSet computed;
  for (const Node& node : std::views::reverse(graph.nodes())) {
    if (std::ranges::none_of(node.outputs,
                             [&](const auto& x) { return !x.empty() && needed.contains(x); }))
      continue;
    needed.insert(node.inputs.begin(), node.inputs.end());
    computed.insert(node.outputs.begin(), node.outputs.end());
  }
  return computed;
}

std::function<void()> watch_for(const Options& options) {
  using Clock = std::chrono::steady_clock;
  return [is_late = options.is_out_of_time, pulse = options.pulse, next = Clock::now()]() mutable {
    constexpr std::chrono::milliseconds kBetweenPulses{100};
    if (is_late()) throw OutOfTime();
    if (Clock::now() < next) return;
    pulse();
    next = Clock::now() + kBetweenPulses;
  };
}

void require_output(const std::string& name, const Names& outputs, const char* which) {
  require(std::ranges::count(outputs, name) > 0, "'", name, "' is none of ", which, ": ",
          list_of(outputs, ", "));
}

}  // namespace

Job::Job(GraphPtr graph, Interpreter interpreter, Options options)
    : graph(std::move(graph)),
      interpreter(std::move(interpreter)),
      options(std::move(options)),
      profile(&profile_named(this->options.profile)),
      budget(this->options),
      outputs(this->graph->outputs()) {
  this->interpreter.set_watch(watch_for(this->options));
  for (const std::string& condition : this->options.thresholds)
    thresholds.emplace_back(condition, this->options.comparators);
  require(!this->graph->outputs().empty(), "the model has no outputs");
  for (const Graph::Input& input : executed().inputs()) {
    require(this->graph->is_input(input.name), "the target model has the input '", input.name,
            "', which the model lacks; both need the same input names");
  }
  const Names& chosen = this->options.outputs;
  for (const std::string& name : chosen) require_output(name, outputs, "the model's outputs");
  if (!chosen.empty()) {
    unread = computed_for(*this->graph, outputs);
    std::erase_if(outputs, [&](const auto& name) { return std::ranges::count(chosen, name) == 0; });
    for (const std::string& name : computed_for(*this->graph, outputs)) unread.erase(name);
  }
  for (const auto& [name, conditions] : budget.by_name)
    require_output(name, outputs, "the outputs that the budget can name");
}

void Job::require_time() const {
  if (options.is_out_of_time()) throw OutOfTime();
}

bool Job::ignores(const Place& place) const {
  return unread.contains(place.tensor) || is_ignored(place, options.ignore);
}

bool is_ignored(const Place& place, const Names& patterns) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    const auto matches = [&](const std::string& name) {
      return pattern == name || fits_glob(pattern, name);
    };
    return matches(place.name) || matches(place.tensor) ||
           std::ranges::any_of(place.nodes, matches);
  });
}

}  // namespace layerdiff
