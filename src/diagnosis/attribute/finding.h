#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "diagnosis/causes/causes.h"

namespace layerdiff {

/// From the weakest accusation to the strongest. Of two findings on one layer, the stronger stays.
enum class FindingKind : uint8_t { threshold, precision, conversion, defect, input };

/// The status that a finding of this kind gives its layer.
Status status_of(FindingKind kind);
const char* name_of(FindingKind kind);

struct Finding {
  Place place;
  FindingKind kind = FindingKind::defect;
  std::string summary;
  Cause cause;
  std::string where;
  std::optional<double> impact;  ///< Squared output error over squared signal.
  std::optional<double> share;   ///< Of the whole squared output error.
  bool fused = false;            ///< Shows only while the layer is untapped inside.
  bool in_export = false;        ///< Lies between the framework and the graph.
  Names passes;
  int64_t sample = 0;
  std::optional<int64_t> step;  ///< Of a decoder.
  /// The faulty layer of the graph that the target ran, if the fault lies within that graph.
  std::optional<Place> kernel;
  /// It breaks the budget by itself, or holds a large share of an error that does.
  bool harmful = false;
};

/// The kind of each finding, by its tensor.
using FindingKinds = std::map<std::string, FindingKind>;
FindingKinds kinds_of(const std::vector<Finding>& findings);

/// What to do about it, in plain words.
std::string remedy_for(const Finding& finding);

}  // namespace layerdiff
