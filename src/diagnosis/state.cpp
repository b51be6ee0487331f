// A diagnosis as bytes, so that it can be resumed, and its samples shared among processes.
//
// Only the release that wrote the bytes reads them, so they have no version of their own.

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "diagnosis/diagnosis.h"

template <class T>
struct nlohmann::adl_serializer<std::optional<T>> {
  static void to_json(json& to, const std::optional<T>& x) { to = x ? json(*x) : json(); }
  static void from_json(const json& from, std::optional<T>& x) {
    x = from.is_null() ? std::nullopt : std::optional(from.get<T>());
  }
};

/// Two doubles for the digits, and the exponent apart.
template <>
struct nlohmann::adl_serializer<long double> {
  static void to_json(json& to, long double x) {
    int exponent = 0;
    const long double digits = std::isfinite(x) ? std::frexp(x, &exponent) : x;
    const auto high = static_cast<double>(digits);
    to = {high, std::isfinite(x) ? static_cast<double>(digits - high) : 0, exponent};
  }
  static void from_json(const json& from, long double& x) {
    x = std::ldexp(static_cast<long double>(from.at(0).get<double>()) + from.at(1).get<double>(),
                   from.at(2).get<int>());
  }
};

namespace layerdiff {

// NOLINTBEGIN(readability-identifier-naming)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Statistics::Worst, error, index, reference, target)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Statistics, count, finite, different, broken, reference_nan,
                                   reference_inf, target_nan, target_inf, shapes_differ,
                                   reference_squares, target_squares, products, error_squares,
                                   error_sum, worst)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Comparison, statistics, scores)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Agreement, rows, top1, top5, kl)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Range, low, high)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Excess, mismatch, norm, peak, worst, overflows, step_up,
                                   step_down, beyond_one_step, unjudged, allowance, exact)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Detail::Encoding, type, scale, zero_point, scales, clipped)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Detail, sampled, range, histograms, pairs, channel_axis,
                                   by_channel, heat, worst, encoding)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Cause, id, text, confirmed)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Loss, weights, rounding, clipping)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Place, name, tensor, op, nodes, order, inputs)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LayerResult, place, status, note, shape, total, own, kernel,
                                   excess, loss, detail, worst_sample, outside, ignored)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Finding, place, kind, summary, cause, where, impact, share,
                                   fused, in_export, passes, sample, step, kernel)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(OutputResult, name, error, within_budget, agreement, worst_error,
                                   worst_sample)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Result, samples, target_runs, layers, findings, outputs, steps,
                                   first_non_finite, spread, unaligned, layouts, fallen_back, notes,
                                   doubts, target_output)
// NOLINTEND(readability-identifier-naming)

namespace {

using Json = nlohmann::json;

/// The sample of a finding in a briefing, which is not news when it comes back.
constexpr int64_t kBriefed = -2;

}  // namespace

std::string Diagnosis::saved(const Result& result, int64_t searched_sample) const {
  const Json json{
      {"settled", settled_},
      {"storage", arithmetic_.formats.storage != nullptr ? arithmetic_.formats.storage->name : ""},
      {"encodings_unknown", encodings_unknown_},
      {"unreadable", unreadable_},
      {"precision", result_.precision},
      {"precision_source", result_.precision_source},
      {"budget", result_.budget},
      {"worst_searched", worst_searched_},
      {"searched_sample", searched_sample},
      {"result", result}};
  std::string bytes;
  Json::to_cbor(json, bytes);
  return bytes;
}

std::string Diagnosis::save() const { return saved(result_, searched_sample_); }

std::string Diagnosis::briefing() const {
  Result known{.findings = result_.findings};
  for (Finding& finding : known.findings) finding.sample = kBriefed;
  return saved(known, 0);
}

void Diagnosis::load(const std::string& state, bool continues) {
  Result other;
  try {
    const Json json = Json::from_cbor(state);
    json.at("result").get_to(other);
    if (!settled_) {
      json.at("settled").get_to(settled_);
      const auto storage = json.at("storage").get<std::string>();
      arithmetic_.formats.storage = storage.empty() ? nullptr : &format_named(storage);
      json.at("encodings_unknown").get_to(encodings_unknown_);
      json.at("unreadable").get_to(unreadable_);
      json.at("precision").get_to(result_.precision);
      json.at("precision_source").get_to(result_.precision_source);
      json.at("budget").get_to(result_.budget);
      if (!result_.budget.empty()) budget_.emplace(result_.budget, options_.comparators);
    }
    if (const auto searched = json.at("worst_searched").get<double>(); searched > worst_searched_) {
      worst_searched_ = searched;
      searched_sample_ = result_.samples + json.at("searched_sample").get<int64_t>();
    }
  } catch (const Json::exception& error) {
    throw InputError(text("a saved diagnosis is damaged: ", error.what()));
  }
  if (continues)
    std::erase_if(other.findings, [](const Finding& f) { return f.sample == kBriefed; });
  if (!other.target_output.empty()) result_.target_output = other.target_output;
  result_.merge(other);
}

void Diagnosis::restore(const std::string& state) {
  *this = Diagnosis(graph_, interpreter_, options_);
  load(state, false);
}

}  // namespace layerdiff
