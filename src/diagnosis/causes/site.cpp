#include "diagnosis/causes/site.h"

#include <algorithm>
#include <cmath>

#include "diagnosis/causes/experiment.h"
#include "graph/quantisers.h"
#include "tensor/blocks.h"

namespace layerdiff {

const Suspect& Site::suspect() const { return experiment_.suspect; }
const Node& Site::node() const { return suspect().replayer.graph.node(id_); }
const Values& Site::inputs() const { return experiment_.observed[id_].inputs; }
const Value& Site::result() const {
  const Experiment::Observed& seen = experiment_.observed[id_];
  return seen.outputs[seen.used];
}
bool Site::is(std::initializer_list<std::string_view> ops) const {
  return std::ranges::find(ops, node().op) != ops.end();
}
bool Site::is_last() const { return id_ == suspect().layer.nodes.back(); }

bool Site::is_constant(size_t i) const {
  return i < inputs().size() && inputs()[i] && suspect().replayer.graph.is_static(node().inputs[i]);
}

const Values* Site::codes_of(size_t i) const {
  const Graph& graph = suspect().replayer.graph;
  const auto id = i < node().inputs.size() ? graph.producer(node().inputs[i]) : std::nullopt;
  return id && is_dequantiser(graph.node(*id)) && experiment_.observed.contains(*id)
             ? &experiment_.observed[*id].inputs
             : nullptr;
}

void Site::test(const std::string& id, const std::string& text, const Guess& guess) {
  test({.id = id, .text = text}, guess);
}

void Site::test(Cause cause, const Guess& guess) {
  const Names nodes = place_of(suspect().replayer.graph, suspect().layer).nodes;
  const std::string name = name_of_whole(node().name);
  const auto is_other = [&](const std::string& other) { return name_of_whole(other) != name; };
  if (nodes.size() > 1 && std::ranges::any_of(nodes, is_other)) cause.text += ", in " + name;
  experiment_.test({id_}, cause, guess);
}

void Site::test_with_its_like(Cause cause, const Guess& guess) {
  NodeIds alike;
  for (const auto& [id, seen] : experiment_.observed) {
    if (suspect().replayer.graph.node(id).op == node().op) alike.push_back(id);
  }
  if (alike.size() < 2 || alike.front() != id_) return;
  cause.text += ", in every " + node().op;
  experiment_.test(alike, cause, guess);
}

void Site::fit(const std::string& id, const std::function<std::string(double)>& describe,
               double start, double step, const Family& family) {
  // All chosen.
  constexpr int kIterations = 8;
  constexpr int kCoarseIterations = 2;
  constexpr double kCoarseSteps = 4;  // To the distance that the parameter has come.
  constexpr double kFineSteps = 16;
  constexpr int64_t kFewestElements = 6;    // A free parameter can match fewer by chance.
  constexpr double kLeastExplained = 0.15;  // Of the squared error, by the first step.
  constexpr double kConverged = 1e-8;
  const Tensor& actual = suspect().actual;
  const auto at = [&](double p) {
    return experiment_.outcome({id_}, [&](const Call& c) { return family(c, p); }, false).data;
  };
  if (actual.size() < kFewestElements) return;
  double parameter = start;
  for (int iteration = 0; iteration < kIterations; ++iteration) {
    const Tensor here = at(parameter);
    const Tensor there = at(parameter + step);
    if (!here || !there || here.shape() != actual.shape() || there.shape() != actual.shape())
      return;
    double along = 0;
    double slope = 0;
    double error = 0;
    each(
        [&](double y, double moved, double t) {
          if (!std::isfinite(y + moved + t)) return;
          along += (moved - y) * (t - y);
          slope += (moved - y) * (moved - y);
          error += (t - y) * (t - y);
        },
        here, there, actual);
    if (slope == 0) break;
    if (iteration == 0 && along * along < kLeastExplained * slope * error) return;
    parameter += step * along / slope;
    if (std::abs(step * along / slope) < kConverged * std::abs(parameter - start)) break;
    // Short enough to follow a curve, yet long enough to cross the steps of a quantiser.
    step = (parameter - start) / (iteration < kCoarseIterations ? kCoarseSteps : kFineSteps);
    if (id == "zero_point" && !is_float(result().type)) step = 1;
  }
  test(id, describe(parameter), [&](const Call& c) { return family(c, parameter); });
}

Value Site::run(const Call& c, const Values& operands, const Attributes& changes) const {
  Node changed = c.node;
  for (const auto& [key, value] : changes) changed.attributes[key] = value;
  // A function body and the outside evaluator know only the node as it was.
  if (!changes.empty() && find_operator(changed) == nullptr)
    throw Unsupported("no other attributes");
  const Values results = suspect().replayer.interpreter.run(changed, operands, c.arithmetic);
  return results.at(std::min(experiment_.observed[id_].used, results.size() - 1));
}

Value Site::run_with(const Call& c, size_t i, const Value& operand) const {
  Values operands = c.inputs;
  operands.at(i) = operand;
  return run(c, operands);
}

}  // namespace layerdiff
