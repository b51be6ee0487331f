#include "diagnosis/attribute/accusation.h"

#include <cmath>

#include "diagnosis/attribute/location.h"

namespace layerdiff {
namespace {

/// Two significant digits, as "2,100".
std::string roughly(double x) {
  constexpr double kTwoDigits = 10;
  constexpr double kTooLongToSpell = 1e9;
  if (x < kTwoDigits) return text(std::round(10 * x) / 10);
  if (x >= kTooLongToSpell) return text(x);
  const double unit = std::pow(10, std::floor(std::log10(x)) - 1);
  std::string digits = std::to_string(std::llround(std::round(x / unit) * unit));
  for (auto at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(at, ",");
  return digits;
}

std::string summarise(const Suspect& suspect) {
  const Excess& excess = suspect.judgement.excess;
  const Value& expected = suspect.judgement.expected;
  switch (excess.mismatch) {
    case Excess::Mismatch::shape: return "the result has the wrong shape";
    case Excess::Mismatch::integers: return "integers differ from the exact result";
    case Excess::Mismatch::non_finite:
      return "the NaN or Inf pattern differs from what its inputs give";
    default: break;
  }
  if (suspect.judgement.status == Status::conversion) {
    const std::string& note = suspect.judgement.note;
    return note.empty() ? "the target model computes something else here" : note;
  }
  // After the time limit only the type of `expected` is known.
  if (expected.step || (!expected && !is_float(expected.type))) {
    if (excess.step_up + excess.step_down == 0)
      return "its codes are further off than quantisation noise explains";
    return text(excess.step_up, " codes are too high and ", excess.step_down, " too low, of ",
                suspect.actual.size());
  }
  return text("own error is ", roughly(excess.score()), " times what ",
              suspect.replayer.arithmetic.formats.of(expected.type).name, " rounding allows");
}

}  // namespace

Finding accusation(const Job& job, const Suspect& suspect) {
  Finding finding{.summary = summarise(suspect)};
  if (suspect.judgement.status == Status::conversion) finding.kind = FindingKind::conversion;
  if (job.options.target_is_source) {
    finding.kind = FindingKind::conversion;
    finding.summary = "the export already differs from eager PyTorch here";
    finding.in_export = true;
  }
  const Graph& graph = suspect.replayer.graph;
  if (job.converted() && &graph == &job.executed()) finding.kernel = place_of(graph, suspect.layer);
  return finding;
}

bool is_news(const Evidence& evidence, const Suspect& suspect, FindingKind kind) {
  const Place place = place_of(suspect.replayer.graph, suspect.layer);
  if (evidence.job.ignores(place)) return false;
  const auto known = evidence.earlier.find(place.tensor);
  return known == evidence.earlier.end() || known->second < kind;
}

std::string error_location(const Suspect& suspect) {
  return locate_error(with_slack(suspect.judgement.expected, suspect.slack), suspect.actual,
                      suspect.replayer.arithmetic);
}

Cause cause_of(const Finding& finding, const Suspect& suspect) {
  try {
    Cause cause = explain_fault(suspect);
    if (finding.in_export && cause.id != kUnknownCause) cause.text.insert(0, "in eager PyTorch, ");
    return cause;
  } catch (const OutOfTime&) {
    return {.text = kNoTimeForCause};
  }
}

std::string doubt_about_stray(const std::string& tensor) {
  return text("the target's tensor '", tensor, "' is wrong, but belongs to no layer of the model");
}

}  // namespace layerdiff
