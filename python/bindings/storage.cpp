#include "diagnosis/result/baseline.h"
#include "graph/json.h"
#include "tensors.h"
#include "trace/trace.h"

namespace py = pybind11;

namespace layerdiff {
namespace {

class LazyRecording : public Recording {
 public:
  LazyRecording(Names names, std::function<Tensor(const std::string&)> read)
      : names_(std::move(names)), read_(std::move(read)) {}
  [[nodiscard]] Names names() const override { return names_; }
  [[nodiscard]] Tensor read(const std::string& name) const override { return read_(name); }

 private:
  Names names_;
  std::function<Tensor(const std::string&)> read_;
};

}  // namespace

void bind_storage(py::module_& m) {
  m.def("compare_with_baseline", &compare_with_baseline);

  py::classh<Recording>(m, "Recording")
      .def(py::init([](Names names, std::function<Tensor(const std::string&)> read)
                        -> std::unique_ptr<Recording> {
        return std::make_unique<LazyRecording>(std::move(names), std::move(read));
      }))
      .def("names", &Recording::names)
      .def("read", &Recording::read);

  py::classh<Graph>(m, "Graph")
      .def(py::init([](std::string json, TensorMap tensors) {
        return Graph(*graph_from_json({std::move(json), std::move(tensors)}));
      }))
      .def("document", [](const Graph& graph) {
        GraphDocument document = graph_to_json(graph);
        return std::pair(std::move(document.json), std::move(document.tensors));
      });

  py::class_<TraceWriter>(m, "TraceWriter")
      .def(py::init<std::filesystem::path>())
      .def("write", &TraceWriter::write)
      .def("write_text", &TraceWriter::write_text)
      .def("add_group", &TraceWriter::add_group)
      .def("commit", &TraceWriter::commit, py::arg("durable") = true)
      .def("discard", &TraceWriter::discard);

  py::class_<TraceReader>(m, "TraceReader")
      .def(py::init<std::filesystem::path>())
      .def("samples", &TraceReader::samples)
      .def("group", &TraceReader::group)
      .def("read_text", [](const TraceReader& reader, const std::string& name) {
        return py::bytes(reader.read_text(name));
      });
}

}  // namespace layerdiff
