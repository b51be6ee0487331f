// Only the release that wrote the bytes reads them, so they have no version of their own.

#include "diagnosis/result/checkpoint.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <tuple>

template <class T>
struct nlohmann::adl_serializer<std::optional<T>> {
  static void to_json(json& to, const std::optional<T>& x) { to = x ? json(*x) : json(); }
  static void from_json(const json& from, std::optional<T>& x) {
    x = from.is_null() ? std::nullopt : std::optional(from.get<T>());
  }
};

namespace layerdiff {

/// JSON has no long double. So the digits take two doubles and a power of two.
void to_json(nlohmann::json& to, const WideSum& sum) {
  const bool is_finite = std::isfinite(sum.digits);
  int power = 0;
  const long double digits = is_finite ? std::frexp(sum.digits, &power) : sum.digits;
  const auto high = static_cast<double>(digits);
  to = {high, is_finite ? static_cast<double>(digits - high) : 0, power, sum.exponent};
}

void from_json(const nlohmann::json& from, WideSum& sum) {
  const auto [high, low, power, exponent] = from.get<std::tuple<double, double, int, int>>();
  sum = {.digits = std::ldexp(static_cast<long double>(high) + low, power), .exponent = exponent};
}

/// A State with its format by name.
struct SavedState {
  bool settled = false;
  std::string storage;  ///< Empty: as the graph declares.
  bool encodings_unknown = false;
  NameMap unreadable;
  std::string precision;
  std::string precision_source;
  std::string budget;
  double worst_searched = 0;
  int64_t searched_sample = 0;
  Result result;
  Screening screening;
};

// NOLINTBEGIN(readability-identifier-naming)
// A kind is stored as the status that it gives its layer.
NLOHMANN_JSON_SERIALIZE_ENUM(FindingKind, {{FindingKind::threshold, Status::threshold},
                                           {FindingKind::precision, Status::precision},
                                           {FindingKind::conversion, Status::conversion},
                                           {FindingKind::defect, Status::defect},
                                           {FindingKind::input, Status::input}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Statistics::Worst, error, index, reference, target)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Statistics, count, finite, different, broken, reference_nan,
                                   reference_inf, target_nan, target_inf, shapes_differ,
                                   reference_squares, target_squares, products, error_squares,
                                   error_sum, worst)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Comparison, statistics, scores)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Agreement, rows, top1, top5, kl)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Range, low, high)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Excess, mismatch, norm, peak, worst, overflows, beyond_fp16,
                                   step_up, step_down, beyond_one_step, unjudged, allowance, exact)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Detail::Encoding, type, scale, zero_point, scales, clipped)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Detail, sampled, range, histograms, pairs, channel_axis,
                                   by_channel, heat, worst, encoding)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Cause, id, text, confirmed, remedy)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Loss, weights, rounding, clipping)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Place, name, tensor, op, nodes, order, inputs)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LayerResult, place, status, note, shape, total, own, kernel,
                                   excess, loss, detail, worst_sample, outside, ignored, variant)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Finding, place, kind, summary, cause, where, impact, share,
                                   fused, in_export, passes, sample, step, kernel, harmful)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(OutputResult, name, error, within_budget, agreement, worst_error,
                                   worst_sample, reference_shape, target_shape, budget,
                                   within_but_for_task)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Tally, hits, cases, lowest, highest)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(View, kind, rows, shape, pixels)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Scored, tally, reference, target)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Example, sample, error, scored)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TaskResult, outputs, reading, tally)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Result, samples, screened, target_runs, layers, findings,
                                   outputs, steps, first_non_finite, spread, unaligned, layouts,
                                   fallen_back, notes, doubts, target_output, task, examples)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(OutputError, overall, peak)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Screening, first_samples)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SavedState, settled, storage, encodings_unknown, unreadable,
                                   precision, precision_source, budget, worst_searched,
                                   searched_sample, result, screening)
// NOLINTEND(readability-identifier-naming)

namespace {

/// The sample of a finding in a briefing, which is not news when it comes back.
constexpr int64_t kBriefed = -2;

}  // namespace

std::string to_bytes(const State& state) {
  const Precision& precision = state.precision;
  const Format* storage = precision.formats.storage;
  const nlohmann::json json =
      SavedState{.settled = precision.settled,
                 .storage = std::string(storage != nullptr ? storage->name : ""),
                 .encodings_unknown = precision.encodings_unknown,
                 .unreadable = precision.unreadable,
                 .precision = precision.name,
                 .precision_source = precision.source,
                 .budget = precision.budget,
                 .worst_searched = state.worst_searched,
                 .searched_sample = state.searched_sample,
                 .result = state.result,
                 .screening = state.screening};
  std::string bytes;
  nlohmann::json::to_cbor(json, bytes);
  return bytes;
}

State state_from_bytes(const std::string& bytes) {
  try {
    const auto saved = nlohmann::json::from_cbor(bytes).get<SavedState>();
    const Format* storage = saved.storage.empty() ? nullptr : &format_named(saved.storage);
    const Precision precision{saved.settled,   saved.precision,      saved.precision_source,
                              saved.budget,    {.storage = storage}, saved.encodings_unknown,
                              saved.unreadable};
    return {precision, saved.worst_searched, saved.searched_sample, saved.result, saved.screening};
  } catch (const nlohmann::json::exception& error) {
    throw InputError(text("a saved diagnosis is damaged: ", error.what()));
  }
}

State briefing_of(const State& state) {
  State briefing{.precision = state.precision,
                 .worst_searched = state.worst_searched,
                 .result = {.findings = state.result.findings},
                 .screening = state.screening};
  for (Finding& finding : briefing.result.findings) finding.sample = kBriefed;
  return briefing;
}

State news_of(State state) {
  std::erase_if(state.result.findings, [](const Finding& f) { return f.sample == kBriefed; });
  return state;
}

}  // namespace layerdiff
