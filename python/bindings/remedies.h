#pragma once

#include "tensors.h"

namespace layerdiff {

void bind_remedies(pybind11::module_& m);

}  // namespace layerdiff
