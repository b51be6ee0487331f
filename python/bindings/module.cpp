#include "remedies.h"
#include "tensor/error.h"
#include "tensor/interrupt.h"
#include "tensors.h"

namespace py = pybind11;

namespace layerdiff {
namespace {

Tensor sharing(DType type, py::array array) {
  // The core never writes to a tensor that it was given.
  auto* bytes = static_cast<std::byte*>(const_cast<void*>(array.data()));
  const Shape shape(array.shape(), array.shape() + array.ndim());
  const auto release = [owner = array.release()](std::byte*) {
    const py::gil_scoped_acquire lock;
    owner.dec_ref();
  };
  return {type, shape, std::shared_ptr<std::byte>(bytes, release)};
}

/// Runs Python's signal handlers, and throws what they raise. Whoever calls the core holds the GIL.
void check_signals() {
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

}  // namespace

Tensor from_numpy(py::handle object) {
  if (object.is_none()) return {};
  if (py::array_t<float, py::array::c_style>::check_(object)) {  // The usual case, quickly.
    const auto array = py::reinterpret_borrow<py::array>(object);
    if (reinterpret_cast<uintptr_t>(array.data()) % sizeof(float) == 0)
      return sharing(DType::float32, array);
  }
  const py::module_ numpy = py::module_::import("numpy");
  py::array array = numpy.attr("asarray")(object);
  const DType type = dtype_named(array.dtype().attr("name").cast<std::string>());
  if (!array.dtype().attr("isnative").cast<bool>())
    array = array.attr("astype")(array.dtype().attr("newbyteorder")());
  // Weights that are mapped from a model's file may lie at any address; see `aligned`.
  const bool mapped = py::isinstance(object, numpy.attr("memmap"));
  array = numpy.attr("require")(array, py::none(), mapped ? "C" : "CA");
  return sharing(type, array);
}

py::object to_numpy(const Tensor& tensor) {
  if (!tensor) return py::none();
  if (size_of(tensor.type()) <= 2)
    py::module_::import("ml_dtypes");  // It registers the names of the small types.
  const py::capsule owner(new Tensor(tensor),
                          [](void* held) { delete static_cast<Tensor*>(held); });
  py::array array(py::dtype(std::string(name_of(tensor.type()))), tensor.shape(), tensor.data(),
                  owner);
  array.attr("setflags")(py::arg("write") = false);
  return array;
}

}  // namespace layerdiff

PYBIND11_MODULE(_core, m) {
  py::register_exception<layerdiff::InputError>(m, "InputError", PyExc_ValueError);
  py::register_exception<layerdiff::TargetError>(m, "TargetError", PyExc_RuntimeError);
  py::register_exception<layerdiff::Unsupported>(m, "Unsupported", m.attr("InputError"));
  py::register_exception<layerdiff::OutOfTime>(m, "OutOfTime", PyExc_RuntimeError);
  layerdiff::set_interrupt_check(layerdiff::check_signals);
  layerdiff::bind_storage(m);
  layerdiff::bind_runtime(m);
  layerdiff::bind_diagnosis(m);
  layerdiff::bind_remedies(m);
}
