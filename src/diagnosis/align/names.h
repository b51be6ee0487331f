#pragma once

#include <string>

#include "tensor/recording.h"

namespace layerdiff {

struct NameMatch {
  NameMap recorded_by_name;
  NameMap unaligned;  ///< Recorded names that were left out, each with the reason.
};

/// Pairs recorded names with `names`: by the user's `map` (recorded name to name), then exactly,
/// then as Qualcomm's tools or a file system would change them. Never by position or substring.
NameMatch match_names(const Names& names, const Names& recorded, NameMap map);

}  // namespace layerdiff
