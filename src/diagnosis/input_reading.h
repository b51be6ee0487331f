// Finding how a target read the headerless files of its inputs.
#pragma once

#include <cstddef>
#include <functional>
#include <utility>

#include "diagnosis/acquire/observation.h"
#include "diagnosis/job.h"

namespace layerdiff {

/// The inputs as the target may have read them, and what it gave.
using InputReading = std::pair<TensorMap, Observation>;

/// The number of the reading, of `count`, under which the fewest layers fail. An earlier one is
/// kept unless a later one is clearly better, and one under which no layer fails ends the search.
size_t choose_input_reading(const Job& job, size_t count,
                            const std::function<InputReading(size_t)>& reading);

}  // namespace layerdiff
