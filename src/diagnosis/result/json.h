#pragma once

#include <string>

#include "diagnosis/result/result.h"

namespace layerdiff {

/// Strict JSON, as docs/formats.md describes it.
std::string to_json(const Result& result);

}  // namespace layerdiff
