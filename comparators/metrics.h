// The built-in metrics. docs/metrics.md gives their values on NaN, infinity and all-zero tensors.
#pragma once

#include "comparators/statistics.h"

namespace layerdiff {

double cosine(const Statistics& s);
double mse(const Statistics& s);
double max_abs(const Statistics& s);
double mean_abs(const Statistics& s);
double sqnr_db(const Statistics& s);
double relative_l2(const Statistics& s);

}  // namespace layerdiff
