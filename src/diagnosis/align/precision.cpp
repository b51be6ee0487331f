#include "diagnosis/align/precision.h"

#include <algorithm>

#include "diagnosis/align/default_budget.h"
#include "diagnosis/align/format_votes.h"
#include "graph/quantisers.h"

namespace layerdiff {
namespace {

/// Whether the user named a format, and did not leave it to the values or to the model.
bool names_a_format(const Options& options) {
  return !options.precision.empty() && options.precision != "model";
}

bool is_code_format(const std::string& precision) {
  return precision.starts_with("int") || precision == "fp8";
}

}  // namespace

Precision initial_precision(const Options& options) {
  // It throws for an unknown one, which is better now than after the target's first run.
  if (names_a_format(options)) default_budget(options.precision);
  Precision precision;
  if (!options.accumulator.empty()) {
    require(options.accumulator == "fp32" || options.accumulator == "fp16", "unknown accumulator '",
            options.accumulator, "': use fp32 or fp16");
    precision.formats.accumulator = &format_named(options.accumulator);
  }
  return precision;
}

Precision settle_precision(const Job& job, const Precision& known, const Taps& taps,
                           bool recorded) {
  if (known.settled) return known;
  const Options& options = job.options;
  const Graph& executed = job.executed();
  const bool by_values = options.precision.empty();
  const bool stated_codes = is_code_format(options.precision);
  const FormatVotes votes =
      by_values || recorded ? vote_on_format(job.interpreter, executed, taps) : FormatVotes();

  Precision found{.settled = votes.telling || !by_values,
                  .formats = known.formats,
                  .unreadable = votes.unreadable};
  if (by_values) found.formats.storage = votes.storage;
  if (names_a_format(options) && !stated_codes)
    found.formats.storage = &format_named(options.precision);
  const bool quantised = stated_codes || (by_values && votes.quantised);
  found.encodings_unknown = options.quantises_blindly ||
                            (quantised && std::ranges::none_of(executed.nodes(), is_quantised));

  found.name = precision_of(executed, found.formats.storage, job.converted());
  if (found.encodings_unknown) found.name = "int8";
  if (stated_codes) found.name = options.precision;

  found.source = "model";
  if (found.formats.storage != nullptr || found.encodings_unknown) found.source = "values";
  if (names_a_format(options)) found.source = "stated";

  found.budget = options.budget.empty() ? default_budget(found.name) : job.budget.text();
  return found;
}

}  // namespace layerdiff
