#pragma once

#include <map>
#include <optional>
#include <vector>

#include "diagnosis/attribute/finding.h"

namespace layerdiff {

/// What a search for blame came to, on one sample.
struct Findings {
  std::vector<Finding> findings;
  std::map<size_t, LayerResult> blamed_layers;  ///< By position, as the findings leave them.
  Names notes;
  Names doubts;
  bool spread = false;  ///< The outputs' error has no main source.
  /// The squared output error, if its sources were looked for.
  std::optional<double> searched_error;

  /// Gives the layer at `position` the finding's status. The finding is kept unless the layer is
  /// ignored, or has one already.
  void blame(size_t position, LayerResult layer, Finding finding);
  /// Adds what a later search came to.
  void append(const Findings& later);
  /// The judged layers, with the blamed ones in their places.
  [[nodiscard]] std::vector<LayerResult> applied_to(std::vector<LayerResult> layers) const;
};

}  // namespace layerdiff
