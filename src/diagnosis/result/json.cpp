#include "diagnosis/result/json.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>
#include <ranges>

#include "diagnosis/result/task_result.h"

namespace layerdiff {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kSchema = 1;

/// JSON has no such numbers. Python's float() and JavaScript's Number() read these strings.
Json number(double x) {
  if (std::isfinite(x)) return x;
  if (std::isnan(x)) return "NaN";
  return x > 0 ? "Infinity" : "-Infinity";
}

Json text_or_null(const std::string& s) { return s.empty() ? Json() : Json(s); }

Json scores(const Comparators& comparators, const std::optional<Comparison>& comparison) {
  Json json = Json::object();
  if (!comparison) return json;
  for (const Comparator& comparator : comparators.all()) {
    const double score = comparators.score(comparator.name, *comparison);
    const bool count = comparator.name == "different" || comparator.name.ends_with("_count");
    json[comparator.name] =
        count && comparator.from_statistics ? Json(std::llround(score)) : number(score);
  }
  const Statistics::Worst& worst = comparison->statistics.worst;
  json["worst"] = worst.error > 0 ? Json{{"index", worst.index},
                                         {"reference", number(worst.reference)},
                                         {"target", number(worst.target)}}
                                  : Json();
  return json;
}

/// The error that would just be flagged, relative to the tensor.
double sensitivity(const Excess& excess) { return kNormLimit * excess.allowance; }

/// Five digits are enough to draw.
Json briefly(const std::vector<double>& values) {
  Json json = Json::array();
  for (const double x : values) {
    const double unit = std::pow(10, 4 - std::floor(std::log10(std::abs(x))));
    json.push_back(number(std::isfinite(x * unit) && unit >= 1 ? std::round(x * unit) / unit : x));
  }
  return json;
}

Json detail_json(const Detail& detail) {
  Json worst = Json::array();
  for (const Statistics::Worst& element : detail.worst)
    worst.push_back({{"index", element.index},
                     {"reference", number(element.reference)},
                     {"target", number(element.target)}});
  Json encoding;
  if (const auto& e = detail.encoding) {
    encoding = {{"type", e->type},
                {"scale", number(e->scale)},
                {"zero_point", number(e->zero_point)},
                {"scales", e->scales},
                {"clipped", e->clipped ? number(*e->clipped) : Json()}};
  }
  return {{"sampled", detail.sampled},
          {"range", briefly({detail.range.low, detail.range.high})},
          {"histograms", detail.histograms},
          {"pairs", briefly(detail.pairs)},
          {"channel_axis", detail.channel_axis},
          {"by_channel", briefly(detail.by_channel)},
          {"heat", detail.heat},
          {"worst", worst},
          {"encoding", encoding}};
}

Json layer_json(const Result& result, const LayerResult& layer) {
  Json json{{"name", layer.place.name},
            {"nodes", layer.place.nodes},
            {"tensor", layer.place.tensor},
            {"inputs", layer.place.inputs},
            {"op", layer.place.op},
            {"shape", layer.shape},
            {"status", name_of(layer.status)},
            {"note", layer.note},
            {"variant", text_or_null(layer.variant)},
            {"ignored", layer.ignored},
            {"worst_sample", layer.worst_sample},
            {"outside_evaluator", layer.outside},
            {"total", scores(result.comparators, layer.total)},
            {"own", scores(result.comparators, layer.own)},
            {"kernel", scores(result.comparators, layer.kernel)},
            {"allowance", nullptr},
            {"loss", nullptr},
            {"detail", layer.detail ? detail_json(*layer.detail) : Json()}};
  if (layer.excess) {
    json["allowance"] = {{"relative_l2", number(sensitivity(*layer.excess))},
                         {"used", number(layer.excess->score())}};
  }
  if (layer.loss) {
    const Loss& loss = *layer.loss;
    constexpr double kAlmostZero = 1e-300;  // A layer that loses nothing has shares of zero.
    const double all = std::max(loss.weights + loss.rounding + loss.clipping, kAlmostZero);
    json["loss"] = {{"weights", number(loss.weights / all)},
                    {"rounding", number(loss.rounding / all)},
                    {"clipping", number(loss.clipping / all)}};
  }
  return json;
}

Json agreement_json(const Agreement& agreement) {
  if (agreement.rows == 0) return nullptr;
  const auto rows = static_cast<double>(agreement.rows);
  return {{"rows", agreement.rows},
          {"top1", static_cast<double>(agreement.top1) / rows},
          {"top5", static_cast<double>(agreement.top5) / rows},
          {"kl", number(agreement.kl / rows)}};
}

Json finding_json(const Finding& finding) {
  Json impact;
  if (finding.impact) {
    impact = {{"sqnr_db", number(-10 * std::log10(*finding.impact))},
              {"share", finding.share ? number(*finding.share) : Json()}};
  }
  return {{"layer", finding.place.name},
          {"nodes", finding.place.nodes},
          {"tensor", finding.place.tensor},
          {"op", finding.place.op},
          {"kind", name_of(finding.kind)},
          {"summary", finding.summary},
          {"cause",
           {{"id", finding.cause.id},
            {"confirmed", finding.cause.confirmed},
            {"text", finding.cause.text},
            {"remedy", remedy_for(finding)}}},
          {"where", finding.where},
          {"impact", impact},
          {"harmful", finding.harmful},
          {"remedy_trial", nullptr},
          {"kernel_layer", finding.kernel ? Json{{"nodes", finding.kernel->nodes},
                                                 {"tensor", finding.kernel->tensor}}
                                          : Json()},
          {"fused", finding.fused},
          {"passes", finding.passes},
          {"sample", finding.sample},
          {"step", finding.step ? Json(*finding.step) : Json()}};
}

Json remarks_json(const Result& result) {
  Json remarks = Json::array();
  for (const LayerResult& layer : result.layers) {
    if (layer.status != Status::remark || layer.ignored) continue;
    remarks.push_back({{"layer", layer.place.name},
                       {"nodes", layer.place.nodes},
                       {"tensor", layer.place.tensor},
                       {"op", layer.place.op},
                       {"summary", layer.note}});
  }
  return remarks;
}

Json profile_json(const Result& result) {
  if (result.profile.empty()) return nullptr;
  std::map<std::string, int> excused;
  for (const LayerResult& layer : result.layers) {
    if (!layer.variant.empty() && layer.status == Status::ok) ++excused[layer.variant];
  }
  return {{"name", result.profile}, {"excused", excused}};
}

Json shapes_json(const OutputResult& output) {
  if (output.reference_shape == output.target_shape) return nullptr;
  return {{"reference", output.reference_shape}, {"target", output.target_shape}};
}

Json task_json(const Result& result) {
  const auto& [task, outputs, reading, tally, budget, within_budget] = result.task;
  if (task == nullptr || outputs.empty()) return nullptr;
  const auto sum = [](const std::vector<double>& x) { return std::reduce(x.begin(), x.end()); };
  return {{"name", task->name},
          {"outputs", outputs},
          {"reading", reading},
          {"samples", result.samples},
          {"metric", task->metric},
          {"higher_is_better", task->higher_is_better},
          {"score", number(task->score(tally))},
          {"mean", number(tally.mean())},
          {"cases", std::llround(sum(tally.cases))},
          {"budget", text_or_null(budget)},
          {"within_budget", budget.empty() || tally.empty() ? Json() : Json(within_budget)}};
}

Json view_json(const View& view) {
  if (view.kind.empty()) return nullptr;
  if (!view.shape.empty())
    return {{"kind", view.kind}, {"shape", view.shape}, {"pixels", view.pixels}};
  Json rows = Json::array();
  for (const std::vector<double>& row : view.rows) rows.push_back(briefly(row));
  return {{"kind", view.kind}, {"rows", rows}};
}

Json examples_json(const Result& result) {
  const Task* task = result.task.task;
  Json json = Json::array();
  for (const Example& example : result.examples | std::views::take(kMostExamples)) {
    json.push_back({{"sample", example.sample},
                    {"sqnr_db", number(-10 * std::log10(example.error))},
                    {"score", task != nullptr ? number(task->score(example.scored.tally)) : Json()},
                    {"input", nullptr},
                    {"reference", view_json(example.scored.reference)},
                    {"target", view_json(example.scored.target)}});
  }
  return json;
}

Json coverage_json(const Result& result) {
  NameSet checked;
  Names unchecked;
  Names outside;
  std::vector<double> smallest;
  for (const LayerResult& layer : result.layers) {
    if (layer.status == Status::unchecked) {
      unchecked.push_back(layer.place.name);
      continue;
    }
    checked.insert(layer.place.nodes.begin(), layer.place.nodes.end());
    if (layer.outside) outside.push_back(layer.place.name);
    if (layer.excess && layer.excess->allowance > 0) smallest.push_back(sensitivity(*layer.excess));
  }
  std::ranges::sort(smallest);
  Json visible;
  if (!smallest.empty())
    visible = {{"typical", number(smallest[smallest.size() / 2])},
               {"worst", number(smallest.back())}};
  return {{"nodes", result.nodes},
          {"nodes_checked", std::min(checked.size(), result.nodes)},
          {"layers", result.layers.size()},
          {"unchecked", unchecked},
          {"outside_evaluator", outside},
          {"smallest_visible_fault", visible},
          {"unaligned", result.unaligned},
          {"layouts", result.layouts},
          {"fallen_back", result.fallen_back},
          {"samples", result.samples},
          {"samples_diagnosed", result.samples - result.screened},
          {"target_runs", result.target_runs}};
}

}  // namespace

std::string to_json(const Result& result) {
  Json findings = Json::array();
  for (const Finding& finding : result.findings) findings.push_back(finding_json(finding));
  Json layers = Json::array();
  for (const LayerResult& layer : result.layers) layers.push_back(layer_json(result, layer));
  Json outputs = Json::array();
  for (const OutputResult& output : result.outputs) {
    outputs.push_back({{"name", output.name},
                       {"within_budget", output.error ? Json(output.within_budget) : Json()},
                       {"budget", output.budget},
                       {"total", scores(result.comparators, output.error)},
                       {"worst_sample", output.worst_sample},
                       {"shapes", shapes_json(output)},
                       {"agreement", agreement_json(output.agreement)}});
  }
  Json steps = Json::array();
  for (const Agreement& step : result.steps) steps.push_back(agreement_json(step));
  Json metrics = Json::object();
  for (const Comparator& comparator : result.comparators.all()) {
    metrics[comparator.name] = {{"higher_is_better", comparator.higher_is_better}};
  }
  const auto harm = [](const Finding& finding) { return finding.impact.value_or(-1); };
  const auto worst = std::ranges::max_element(result.findings, {}, harm);
  const Finding* leading = result.leading();
  const std::optional<double> explained = result.explained();
  const Json json{
      {"schema", kSchema},
      {"verdict", result.verdict()},
      {"first_divergent", findings.empty() ? Json() : findings.front()},
      {"most_harmful", findings.empty() ? Json() : finding_json(*worst)},
      {"findings", findings},
      {"leading", leading != nullptr ? Json(leading - result.findings.data()) : Json()},
      {"explained", explained ? number(*explained) : Json()},
      {"remarks", remarks_json(result)},
      {"spread", result.spread},
      {"first_non_finite", result.first_non_finite ? Json(result.first_non_finite->name) : Json()},
      {"outputs", outputs},
      {"steps", steps},
      {"task", task_json(result)},
      {"worst_samples", examples_json(result)},
      {"precision", result.precision.empty()
                        ? Json()
                        : Json{{"format", result.precision}, {"source", result.precision_source}}},
      {"profile", profile_json(result)},
      {"budget", text_or_null(result.budget)},
      {"thresholds", result.thresholds},
      {"doubts", result.all_doubts()},
      {"notes", result.notes},
      {"target_output", text_or_null(result.target_output)},
      {"coverage", coverage_json(result)},
      {"environment", Json::object()},
      {"metrics", metrics},
      {"layers", layers}};
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace layerdiff
