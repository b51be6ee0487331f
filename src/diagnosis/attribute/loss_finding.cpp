#include "diagnosis/attribute/loss_finding.h"

#include <algorithm>
#include <cmath>

#include "comparators/metrics.h"
#include "diagnosis/align/default_budget.h"
#include "diagnosis/attribute/location.h"
#include "diagnosis/judge/variants/attempt.h"
#include "graph/quantisers.h"

namespace layerdiff {
namespace {

constexpr double kFarWorse = 20;  // Chosen, in decibels: ten times the error.

std::string summarise(const LayerResult& layer, double share) {
  constexpr double kRoundsToNoPercent = 0.005;
  const std::string subject = layer.status == Status::unchecked
                                  ? "this layer"
                                  : "its kernel is right for the format, but it";
  if (share < kRoundsToNoPercent) return subject + " alone breaks the budget";
  return text(subject, " holds ", std::lround(100 * share), "% of the squared output error");
}

/// An allowance is what rounding could do, and through a long chain such as an LSTM that is far
/// more than it does. So before a 16-bit layer is called right for its format, it is computed in
/// that format, as coarsely as a target may. Returns by how many decibels the target is worse.
double decibels_worse_than_format(const Replayer& replayer, const Layer& layer,
                                  const Tensor& actual) {
  Arithmetic how = replayer.arithmetic.untracked();
  const Value exact = replayer.replay(layer, how);
  const Format& format = how.formats.of(exact.type);
  if (!is_float(exact.type) || bits_of(format.type) != 16) return 0;
  how.emulation = {.round_nodes = true,
                   .round_steps = true,
                   .round_sums = true,
                   .flush_to_zero = true,
                   .constant_limit = format_of(DType::float16).largest};
  if (how.formats.accumulator == nullptr) how.formats.accumulator = &format_of(DType::float16);
  const double of_format = sqnr_db(compare(exact.data, replayer.replay(layer, how).data));
  const double of_one_rounding = -20 * std::log10(format.unit);
  return std::min(of_format, of_one_rounding) - sqnr_db(compare(exact.data, actual));
}

/// Whether the target runs a model that was itself narrowed or quantised, and not only rewritten.
bool converter_rounds(const TargetRun& target) {
  const Graph& graph = target.kernels->graph;
  return target.conversion && (narrowest_float(graph) != nullptr ||
                               std::ranges::any_of(graph.nodes(), computes_with_codes));
}

/// Whether the target's model is far off even when the reference computes it. Then no kernel is
/// to blame.
bool is_mistranslated(const LayerChecks& checks, size_t position) {
  if (!checks.target.conversion) return false;
  const Layer& cut = checks.cuts[position];
  const Translation meant = checks.target.conversion->translate(cut);
  if (!meant.ideal) return false;
  const Tensor ideal = checks.outputs.judge->padding().mended(
      cut.tensor, meant.judgement.expected.data, meant.ideal);
  return decibels_worse_than_format(checks.target.source(), cut, ideal) > kFarWorse;
}

}  // namespace

Finding accuse_loss(const LayerChecks& checks, const Impacts::Share& heavy, double total) {
  const Replayer& source = checks.target.source();
  const LayerResult& layer = checks.layers[heavy.layer];
  const Layer cut = source.whole(checks.cuts[heavy.layer]);
  const Value expected = source.replay(cut, source.arithmetic);
  const Tensor actual =
      checks.outputs.judge->padding().mended(cut.tensor, expected.data, source.actual(cut));
  Judgement judgement = judge_layer(source, cut, expected, source.actual(cut));
  if (layer.status == Status::overflow || layer.status == Status::underflow) {
    judgement.status = layer.status;
    judgement.note = layer.note;
  }
  const double share = share_of(heavy.impact, total);
  const bool is_plain = layer.status == Status::ok && !converter_rounds(checks.target) &&
                        !any_node(source.graph, cut, is_quantised);
  if (const double worse = is_plain ? decibels_worse_than_format(source, cut, actual) : 0;
      worse > kFarWorse && worse < kInfinity) {
    return {.kind = is_mistranslated(checks, heavy.layer) ? FindingKind::conversion
                                                          : FindingKind::defect,
            .summary = text("it is ", std::lround(worse), " dB worse than the same layer in ",
                            source.arithmetic.formats.of(judgement.expected.type).name),
            .cause = explain_fault({source, cut, judgement, source.actual(cut)}),
            .where = locate_error(judgement.expected, actual, source.arithmetic),
            .impact = heavy.impact,
            .share = share,
            .harmful = true};
  }
  return {.kind = FindingKind::precision,
          .summary = summarise(layer, share),
          .cause = explain_loss({source, cut, judgement, layer.loss ? actual : source.actual(cut)},
                                layer.loss, &checks.target),
          .where = locate_error(judgement.expected, actual, source.arithmetic),
          .impact = heavy.impact,
          .share = share,
          .harmful = true};
}

}  // namespace layerdiff
