#include "diagnosis/attribute/untapped_run.h"

#include <algorithm>

#include "comparators/metrics.h"

namespace layerdiff {
namespace {

bool differs_beyond_rounding(const Evidence& evidence, const std::string& name,
                             const OutputValues& output) {
  // Two correct runs are about as far from each other as each is from the reference. Chosen: they
  // may be this many times as far, and twice that in a single element.
  constexpr double kBeyondRounding = 3;
  constexpr double kPeakBeyondRounding = 2 * kBeyondRounding;
  // Chosen: with a fault, the distance from the reference is no measure, and this many stand in.
  constexpr double kUsualRoundings = 8;
  const auto [ours, tapped] = comparable(output.exact, output.tapped);
  const Tensor shipped = comparable(output.exact, output.shipped).second;
  const Statistics between = evidence.judge().compare(name, {tapped}, shipped).statistics;
  const double least =
      2 * evidence.checks.target.source().arithmetic.formats.of(output.exact.type).unit;
  const auto is_far = [&](double usual) {
    return !(relative_l2(between) <= kBeyondRounding * usual);
  };
  if (evidence.has_fault()) return is_far(kUsualRoundings * least);
  const Statistics rounding = evidence.judge().compare(name, {ours}, tapped).statistics;
  const bool has_peak =
      max_abs(between) > kPeakBeyondRounding * max_abs(rounding) && relative_l2(between) > least;
  return has_peak || is_far(std::max(relative_l2(rounding), least));
}

}  // namespace

UntappedRun compare_untapped_run(const Evidence& evidence) {
  const LayerChecks& checks = evidence.checks;
  UntappedRun found;
  for (const OutputResult& result : checks.outputs.results) {
    if (!result.error) continue;
    const OutputValues& output = checks.outputs.values.at(result.name);
    if (identical(output.tapped, output.shipped)) continue;
    if (result.within_budget && !evidence.judge().meets(result.name, output.exact, output.tapped)) {
      found.notes.push_back(text("the output '", result.name,
                                 "' misses the budget only with taps, ",
                                 "so the table's total errors are not those of what you ship"));
    }
    found.differs |=
        !result.within_budget || differs_beyond_rounding(evidence, result.name, output);
  }

  // On a later sample, two runs that agree are proof enough that the target is steady.
  if (!evidence.is_first_sample && !found.differs && checks.outputs.within_budget()) return found;
  evidence.job.require_time();
  const std::shared_ptr<Recording> again = evidence.sample.probe->run({});
  const NameSet given = names_in(*again);
  for (const auto& [name, output] : checks.outputs.values) {
    if (!output.is_untapped) continue;
    const Tensor second = checks.target.read_output(*again, given, name);
    if (!second) found.doubts.push_back(text("a second run did not give the output '", name, "'"));
    if (!second || identical(output.shipped, second)) continue;
    const std::string unsteady = text("the target is not deterministic: two runs of '", name, "' ");
    if (!evidence.judge().is_close(name, {output.shipped}, second)) {
      return {.differs = false,
              .notes = found.notes,
              .doubts = {unsteady + "differ by more than the budget"}};
    }
    found.notes.push_back(unsteady + "differ, within the budget");
  }
  return found;
}

bool only_untapped_fails(const Evidence& evidence) {
  const OutputChecks& outputs = evidence.checks.outputs;
  return !outputs.within_budget() && outputs.missed_when_tapped().empty();
}

}  // namespace layerdiff
