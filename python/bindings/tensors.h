// Tensors cross the boundary as NumPy arrays, without a copy where the layout allows.
#pragma once

#include <pybind11/functional.h>
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>

#include "tensor/tensor.h"

namespace layerdiff {

/// None is an absent tensor, both ways.
Tensor from_numpy(pybind11::handle object);
pybind11::object to_numpy(const Tensor& tensor);

void bind_storage(pybind11::module_& m);
void bind_runtime(pybind11::module_& m);
void bind_diagnosis(pybind11::module_& m);

}  // namespace layerdiff

template <>
struct pybind11::detail::type_caster<layerdiff::Tensor> {
  PYBIND11_TYPE_CASTER(layerdiff::Tensor, const_name("numpy.ndarray"));

  bool load(handle source, bool /*convert*/) {
    value = layerdiff::from_numpy(source);
    return true;
  }
  static handle cast(const layerdiff::Tensor& tensor, return_value_policy /*policy*/,
                     handle /*parent*/) {
    return layerdiff::to_numpy(tensor).release();
  }
};
