// Holding a result against an earlier one, so that a model with known findings can gate a build.
#pragma once

#include <string>

namespace layerdiff {

/// Takes two results as JSON, of this release or an earlier one. Returns the JSON of the key
/// `baseline` in docs/formats.md. Throws InputError if either is damaged.
std::string compare_with_baseline(const std::string& baseline, const std::string& result);

}  // namespace layerdiff
