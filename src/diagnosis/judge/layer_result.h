// What is reported of one layer of the user's model.
#pragma once

#include <optional>
#include <string>

#include "comparators/comparator.h"
#include "diagnosis/judge/status.h"
#include "diagnosis/measure/detail.h"
#include "diagnosis/measure/excess.h"
#include "graph/place.h"

namespace layerdiff {

/// The squared error of a quantised layer, by origin.
struct Loss {
  double weights = 0;
  double rounding = 0;
  double clipping = 0;
};

struct LayerResult {
  Place place;
  Status status = Status::ok;
  std::string note;
  Shape shape;
  std::optional<Comparison> total;
  std::optional<Comparison> own;
  std::optional<Comparison> kernel;
  std::optional<Excess> excess;  ///< Of the worst sample.
  std::optional<Loss> loss;
  std::optional<Detail> detail;  ///< Of the worst sample.
  int64_t worst_sample = 0;      ///< By its kernel error, or else by its total error.
  bool outside = false;          ///< Computed by the outside evaluator.
  bool ignored = false;
  std::string variant;  ///< The id of the one that excuses it, if it needs one.
};

}  // namespace layerdiff
