#include "diagnosis/attribute/ruin.h"

#include <algorithm>

#include "comparators/metrics.h"
#include "diagnosis/attribute/loss_finding.h"

namespace layerdiff {
namespace {

/// The position of the layer's input with the largest finite total error above `least`.
std::optional<size_t> worst_input(const LayerChecks& checks,
                                  const std::map<std::string, size_t>& positions, size_t position,
                                  double least) {
  std::set<size_t> inputs;
  for (const std::string& name : checks.cuts[position].inputs) {
    if (positions.contains(name)) inputs.insert(positions.at(name));
  }
  std::optional<size_t> worst;
  for (const size_t i : inputs) {
    const LayerResult& above = checks.layers[i];
    if (!above.total) continue;
    const double error = relative_l2(above.total->statistics);
    if (error <= least || error == kInfinity) continue;
    least = error;
    worst = i;
  }
  return worst;
}

}  // namespace

Findings blame_ruinous_overflow(const Evidence& evidence, const Findings& earlier) {
  // Both chosen, as relative errors. A clamped mask, which is harmless, never gives more than 1.
  constexpr double kBlownUp = 2;
  constexpr double kWrong = 0.1;
  const LayerChecks& checks = evidence.checks;
  const auto faulty = std::ranges::find(checks.layers, Status::defect, &LayerResult::status);
  if (faulty == checks.layers.end()) return {};

  const std::map<std::string, size_t> positions = positions_of(checks.cuts);
  std::optional<size_t> origin;
  for (auto above = worst_input(checks, positions, faulty - checks.layers.begin(), kBlownUp); above;
       above = worst_input(checks, positions, *above, kWrong)) {
    if (checks.layers[*above].status == Status::overflow) origin = above;
  }
  if (!origin || earlier.blamed_layers.contains(*origin)) return {};
  Finding finding = accuse_loss(checks, {*origin, 0}, kInfinity);
  finding.impact = finding.share = std::nullopt;
  finding.summary = text("its kernel is right for the format, but its overflow ruins what ",
                         faulty->place.name, " reads");
  Findings found;
  found.blame(*origin, checks.layers[*origin], finding);
  return found;
}

}  // namespace layerdiff
