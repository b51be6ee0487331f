#include "diagnosis/align/likeness.h"

#include <algorithm>
#include <ranges>

#include "diagnosis/align/coding.h"
#include "diagnosis/align/pairing.h"
#include "graph/quantisers.h"

namespace layerdiff {
namespace {

/// The tensors that depend on the inputs, in the graph's order.
Names varying(const Graph& graph) {
  Names names = graph.computed();
  std::erase_if(names, [&](const auto& name) { return graph.is_static(name); });
  return names;
}

Tensor tap_of(const Replayer& target, const std::string& name) {
  return target.taps.read(name, target.graph.producer(name).value_or(0));
}

/// Absent if the reference cannot read the tap's form.
Tensor real_tap(const Replayer& target, const std::string& name) {
  try {
    return Coding(target.graph, name).real_numbers(tap_of(target, name));
  } catch (const Unsupported&) {
    return {};
  }
}

}  // namespace

Anchors propose_by_values(const Graph& source, const Replayer& target, const Anchors& named) {
  NameMap known;
  NameSet other_forms;
  for (const auto& [name, anchor] : named) {
    known[name] = anchor.tap;
    for (const std::string& form : anchor.forms) {
      if (form != anchor.tap) other_forms.insert(form);
    }
  }
  Names theirs = target.graph.computed();
  std::erase_if(theirs, [&](const auto& name) {
    return !target.taps.tensors().contains(name) || other_forms.contains(name);
  });
  // The codes of an input stand for no tensor that the model computes.
  const auto may_have_partner = [&](const std::string& name) {
    const Node& node = target.graph.node(target.graph.producer(name).value());
    return !is_quantiser(node) || !target.graph.is_input(node.inputs[0]) ||
           std::ranges::count(known | std::views::values, name) > 0;
  };
  if (varying(source).size() == named.size() ||
      std::ranges::count_if(theirs, may_have_partner) == std::ssize(named))
    return {};

  const Candidates candidates(theirs, [&](const auto& name) { return real_tap(target, name); });
  Anchors anchors;
  for (const auto& [name, partner] :
       pair_by_values(target.interpreter, source, target.taps.inputs(), candidates, known)) {
    const std::string& tap = theirs[partner.position];
    anchors[name] = {{tap}, tap, partner.layout};
    if (partner.layout) anchors[name].held_shape = real_tap(target, tap).shape();
  }
  return with_quantised_forms(target.graph, target.taps.tensors(), named, anchors);
}

NameMap misnamed_taps(const Replayer& target, const Names& taps) {
  if (taps.empty()) return {};
  const Candidates candidates(taps, [&](const auto& name) { return tap_of(target, name); });
  std::vector<std::pair<std::string, Partner>> offers;
  NameSet placed;
  Run run(target.interpreter, target.graph, target.taps.inputs());
  const Graph& graph = target.graph;
  size_t passed = 0;  // The taps before the tensor.
  for (const std::string& name : varying(graph)) {
    while (passed < taps.size() && graph.producer(taps[passed]) < graph.producer(name)) ++passed;
    for (const Partner& partner : candidates.within(kAlike, run.value_of(name).data, passed)) {
      if (partner.layout) continue;
      offers.emplace_back(name, partner);
      if (taps[partner.position] == name) placed.insert(name);
    }
  }
  std::ranges::stable_sort(offers, is_better, &std::pair<std::string, Partner>::second);
  NameMap holds;
  NameSet held;
  for (const auto& [name, partner] : offers) {
    const std::string& tap = taps[partner.position];
    if (!placed.contains(tap) && !holds.contains(tap) && held.insert(name).second)
      holds[tap] = name;
  }
  return holds;
}

}  // namespace layerdiff
