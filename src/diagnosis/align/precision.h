#pragma once

#include <string>

#include "diagnosis/acquire/taps.h"
#include "diagnosis/job.h"

namespace layerdiff {

/// What is known of the target's numbers. The first sample that shows them settles it.
struct Precision {
  bool settled = false;
  std::string name;    ///< "fp32", "int8" and so on.
  std::string source;  ///< "stated", "model" or "values".
  std::string budget;  ///< The condition on each output.
  Formats formats;
  bool encodings_unknown = false;  ///< It is quantised, and its graph does not say how.
  NameMap unreadable;              ///< Taps that cannot be compared, each with the reason.
};

/// What is known before any sample. Throws InputError for an unknown format or a bad budget.
Precision initial_precision(const Options& options);

/// `known` if that is settled. Otherwise what the options, the graph and these taps show.
Precision settle_precision(const Job& job, const Precision& known, const Taps& taps, bool recorded);

}  // namespace layerdiff
