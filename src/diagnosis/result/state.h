#pragma once

#include <cstdint>
#include <optional>

#include "diagnosis/align/precision.h"
#include "diagnosis/result/result.h"
#include "diagnosis/result/screening.h"

namespace layerdiff {

/// All that a diagnosis carries from one sample to the next.
struct State {
  /// Before the first sample. Throws InputError for options that cannot be read.
  static State initial(const Job& job);

  /// Takes what a sample showed of the target's numbers.
  void settle(const Precision& found);
  /// Adds one sample. `searched_error` is its squared output error, if its sources were looked for.
  void add(const Result& of_sample, std::optional<double> searched_error);
  /// Adds the samples of `later`, which follow those here.
  void merge(const State& later);

  Precision precision;
  double worst_searched = 0;  ///< The largest squared output error whose sources were looked for.
  int64_t searched_sample = 0;
  Result result;
  Screening screening;
};

}  // namespace layerdiff
