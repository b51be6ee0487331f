#include "remedies.h"

#include "diagnosis/causes/trial.h"

namespace py = pybind11;

namespace layerdiff {

void bind_remedies(py::module_& m) {
  py::class_<RemedyTrial>(m, "RemedyTrial")
      .def_readonly("sqnr_db_before", &RemedyTrial::sqnr_db_before)
      .def_readonly("sqnr_db_after", &RemedyTrial::sqnr_db_after)
      .def_readonly("cured", &RemedyTrial::cured)
      .def_readonly("helped", &RemedyTrial::helped);
  py::class_<RemedyJudge>(m, "RemedyJudge")
      .def(py::init<OutputJudge>())
      .def("within_budget", &RemedyJudge::within_budget)
      .def("judge", &RemedyJudge::judge);
  m.def("run_untapped",
        [](Backend& backend, const Graph& graph, const TensorMap& inputs, const Names& disabled) {
          return Probe(backend, graph, inputs).run({}, disabled);
        });
  m.def("passes_that_fail", [](Backend& backend, const Graph& graph, const TensorMap& inputs) {
    Probe probe(backend, graph, inputs);
    return passes_that_fail(probe);
  });
}

}  // namespace layerdiff
