#include "ops/registry.h"
#include "runtime/quantise.h"
#include "runtime/simulator.h"
#include "tensor/parallel.h"
#include "tensor/simd.h"
#include "tensors.h"
#include "tuning/promotion.h"
#include "tuning/requantise.h"

namespace py = pybind11;

namespace layerdiff {
namespace {

/// Turns one kind of Python exception back into the C++ one that the core handles.
template <class Error, class Function>
auto translating(const char* name, const Function& function) {
  try {
    return function();
  } catch (py::error_already_set& error) {
    if (!error.matches(py::module_::import("layerdiff._core").attr(name))) throw;
    if (py::hasattr(error.value(), "is_final")) throw;
    throw Error(py::str(error.value()).cast<std::string>());
  }
}

/// Calls a `Runner` of the Python package.
class PythonBackend : public Backend {
 public:
  explicit PythonBackend(py::object runner) : runner_(std::move(runner)) {}

  void run(const Graph& graph, const Request& request, const Sink& sink) override {
    const auto recording = record(graph, request);
    for (const std::string& name : recording->names()) sink(name, recording->read(name));
  }
  std::shared_ptr<Recording> record(const Graph& /*graph*/, const Request& request) override {
    return call<std::shared_ptr<Recording>>("record", request.inputs, request.taps,
                                            request.disabled);
  }
  Names choose_taps(Names tappable) override { return call<Names>("choose_taps", tappable); }
  Names passes() override { return call<Names>("passes"); }
  NameMap fallen_back() override { return call<NameMap>("fallen_back"); }

 private:
  template <class Result, class... Arguments>
  Result call(const char* method, const Arguments&... arguments) {
    return translating<TargetError>(
        "TargetError", [&] { return runner_.attr(method)(arguments...).template cast<Result>(); });
  }

  py::object runner_;
};

const Format* format_or_null(const std::string& name) {
  return name.empty() ? nullptr : &format_named(name);
}

}  // namespace

void bind_runtime(py::module_& m) {
  m.def("instruction_set", [] { return name_of(instruction_set()); });
  m.def("thread_count", &thread_count);
  m.def("operators", [] {
    Names names;
    for (const auto& [name, op] : operators()) names.push_back(name);
    return names;
  });

  using Evaluate =
      std::function<std::vector<Tensor>(const std::string&, const std::vector<Tensor>&)>;
  py::class_<Interpreter>(m, "Interpreter").def(py::init([](const Evaluate& evaluate) {
    if (!evaluate) return Interpreter();
    return Interpreter([evaluate](const Node& node, const std::vector<Tensor>& inputs) {
      return translating<Unsupported>("InputError", [&] { return evaluate(node.origin, inputs); });
    });
  }));

  py::classh<Backend>(m, "Backend")
      .def(py::init([](py::object runner) -> std::unique_ptr<Backend> {
        return std::make_unique<PythonBackend>(std::move(runner));
      }))
      .def("fallen_back", &Backend::fallen_back)
      .def("record", [](Backend& backend, const Graph& graph, TensorMap inputs, Names taps) {
        return backend.record(graph, {std::move(inputs), std::move(taps), {}});
      });
  m.def("simulator",
        [](const Interpreter& interpreter, const std::string& storage,
           const std::string& accumulator) -> std::unique_ptr<Backend> {
          return std::make_unique<Simulator>(interpreter, format_or_null(storage),
                                             format_or_null(accumulator));
        });

  py::class_<TensorEncoding>(m, "TensorEncoding")
      .def(py::init([](int bits, std::vector<double> scales, std::vector<double> zero_points,
                       int64_t block_size) {
        return TensorEncoding{bits, std::move(scales), std::move(zero_points), block_size};
      }))
      .def_readonly("block_size", &TensorEncoding::block_size)
      .def_readwrite("axis", &TensorEncoding::axis)
      .def_readwrite("scale_shape", &TensorEncoding::scale_shape)
      .def_readwrite("in_weights_order", &TensorEncoding::in_weights_order)
      .def_readwrite("channel_scales", &TensorEncoding::channel_scales)
      .def_property(
          "float_type",
          [](const TensorEncoding& e) { return e.float_type ? name_of(*e.float_type) : ""; },
          [](TensorEncoding& e, const std::string& name) { e.float_type = dtype_named(name); })
      .def_readonly("bits", &TensorEncoding::bits)
      .def_readonly("scales", &TensorEncoding::scales)
      .def_readonly("zero_points", &TensorEncoding::zero_points);
  py::class_<Calibrator>(m, "Calibrator")
      .def(py::init<GraphPtr, Interpreter>())
      .def("observe", &Calibrator::observe)
      .def("encodings", &Calibrator::encodings);
  m.def("is_weights", [](const Graph& graph, const std::string& tensor) {
    return static_cast<bool>(weights_named(graph, tensor));
  });
  m.def("fits_only_weights_order", &fits_only_weights_order);
  m.def("implied_axis", &implied_axis);
  m.def("quantised", [](const Graph& graph, const Encodings& encodings) {
    return Graph(*quantised(graph, encodings));
  });
  m.def("quantised_rows", &quantised_rows);
  m.def("choose_raised", &choose_raised);
  m.def("most_harmful", &most_harmful);
}

}  // namespace layerdiff
