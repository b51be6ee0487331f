#include "diagnosis/diagnosis.h"

#include <chrono>

#include "diagnosis/align/default_budget.h"
#include "diagnosis/align/format_votes.h"
#include "diagnosis/align/names.h"
#include "diagnosis/align/unnamed.h"
#include "diagnosis/input_reading.h"
#include "diagnosis/judge/outputs.h"
#include "tensors.h"
#include "tuning/promotion.h"

namespace py = pybind11;

namespace layerdiff {
namespace {

/// So that the thread which shows the progress gets its turn.
void let_python_run() { const py::gil_scoped_release others; }

}  // namespace

void bind_diagnosis(py::module_& m) {
  using Progress = decltype(Options::progress);
  using Announce = std::function<void(const std::string&, const std::string&, const std::string&)>;
  py::class_<Options>(m, "Options")
      .def(py::init<>())
      .def_readwrite("target_graph", &Options::target_graph)
      .def_readwrite("precision", &Options::precision)
      .def_readwrite("accumulator", &Options::accumulator)
      .def_readwrite("profile", &Options::profile)
      .def_readwrite("budget", &Options::budget)
      .def_readwrite("thresholds", &Options::thresholds)
      .def_readwrite("ignore", &Options::ignore)
      .def_readwrite("map", &Options::map)
      .def_readwrite("quantises_blindly", &Options::quantises_blindly)
      .def_readwrite("names_are_counters", &Options::names_are_counters)
      .def_readwrite("outputs", &Options::outputs)
      .def_readwrite("task", &Options::task)
      .def_readwrite("screen", &Options::screen)
      .def("general_budget", [](const Options& options) { return show(Budget(options).general); })
      .def("for_source",
           [](const Options& options) {
             return Options{.precision = "model",
                            .ignore = options.ignore,
                            .target_is_source = true,
                            .comparators = options.comparators,
                            .progress = options.progress,
                            .pulse = options.pulse};
           })
      .def("set_progress",
           [](Options& options, const Progress& progress) {
             options.progress = progress;
             options.pulse = let_python_run;
           })
      .def("set_announce",
           [](Options& options, const Announce& announce) {
             options.announce = [announce](const Place& place, const std::string& kind) {
               announce(place.name, place.op, kind);
             };
           })
      .def("set_time_left",
           [](Options& options, double seconds) {
             using Clock = std::chrono::steady_clock;
             const auto end = Clock::now() + std::chrono::duration<double>(seconds);
             options.is_out_of_time = [end] { return Clock::now() >= end; };
           })
      .def("add_comparator", [](Options& options, const std::string& name, bool higher_is_better,
                                const decltype(Comparator::from_tensors)& function) {
        options.comparators.add({name, higher_is_better, {}, function});
      });

  py::class_<Batch>(m, "Batch")
      .def(py::init<size_t, std::shared_ptr<Recording>>())
      .def_readonly("first_node", &Batch::first_node)
      .def_readonly("recording", &Batch::recording);
  py::class_<Observation>(m, "Observation")
      .def(py::init<std::vector<Batch>, std::shared_ptr<Recording>>())
      .def_readwrite("fallen_back", &Observation::fallen_back)
      .def_readwrite("opaque", &Observation::opaque)
      .def_readwrite("files", &Observation::files)
      .def_readwrite("maybe_channel_last", &Observation::maybe_channel_last)
      .def_readwrite("in_own_layout", &Observation::in_own_layout)
      .def_readwrite("verbatim", &Observation::verbatim)
      .def_readonly("tapped", &Observation::tapped)
      .def_readonly("untapped", &Observation::untapped);
  m.def("observe", [](Backend& backend, const Graph& graph, const TensorMap& inputs) {
    Probe probe(backend, graph, inputs);
    return observe(probe);
  });

  py::class_<ReferenceRun, std::shared_ptr<ReferenceRun>>(m, "ReferenceRun")
      .def(py::init<const Interpreter&, const Graph&, const TensorMap&>());
  py::class_<Diagnosis>(m, "Diagnosis")
      .def(py::init<GraphPtr, Interpreter, Options>())
      .def("add_live",
           py::overload_cast<const TensorMap&, Backend&, const Recording*>(&Diagnosis::add))
      .def("add_recorded",
           py::overload_cast<const TensorMap&, const Observation&, const Recording*>(
               &Diagnosis::add))
      .def("add_inner",
           [](Diagnosis& diagnosis, const std::string& node, GraphPtr graph, GraphPtr target_graph,
              TensorMap inputs, std::shared_ptr<Recording> taps) {
             diagnosis.add_inner(node, {std::move(graph), std::move(target_graph),
                                        std::move(inputs), std::move(taps)});
           })
      .def("aligned", &Diagnosis::aligned)
      .def("notable_samples", &Diagnosis::notable_samples)
      .def("save", [](const Diagnosis& diagnosis) { return py::bytes(diagnosis.save()); })
      .def("briefing", [](const Diagnosis& diagnosis) { return py::bytes(diagnosis.briefing()); })
      .def("restore", &Diagnosis::restore)
      .def("merge", &Diagnosis::merge)
      .def("set_step", &Diagnosis::set_step)
      .def("share", &Diagnosis::share)
      .def("doubt", &Diagnosis::doubt)
      .def("json", [](const Diagnosis& diagnosis) { return to_json(diagnosis.result()); });

  py::class_<AlignedTensors>(m, "AlignedTensors")
      .def("names", &AlignedTensors::names)
      .def("read", &AlignedTensors::read)
      .def("anchors", &AlignedTensors::anchors);

  py::class_<Trial>(m, "Trial")
      .def(py::init<>())
      .def("merge", &Trial::merge)
      .def_readonly("error", &Trial::error)
      .def_readonly("within_budget", &Trial::within_budget)
      .def_property_readonly("task_score", [](const Trial& trial) {
        return trial.budget ? trial.budget->task->score(trial.plain.tally) : kNaN;
      });
  py::class_<Padding>(m, "Padding")
      .def(py::init<const Interpreter&, const Graph&, const TensorMap&>());
  py::class_<Job>(m, "Job")
      .def(py::init<GraphPtr, Interpreter, Options>())
      .def_property_readonly("budget", [](const Job& job) { return job.budget.text(); })
      .def_property_readonly(
          "task_metric",
          [](const Job& job) { return job.budget.task != nullptr ? job.budget.task->metric : ""; })
      .def_property_readonly("pools_samples",
                             [](const Job& job) { return job.budget.pools_samples(); });
  py::class_<OutputJudge>(m, "OutputJudge").def(py::init(&judge_of)).def("trial", &try_outputs);
  m.def("all_meet", &all_meet);
  m.def("choose_promoted", &choose_promoted);
  m.def("default_budget", &default_budget);
  m.def("precision_of",
        [](const Graph& converted) { return precision_of(converted, nullptr, true); });

  using Pairs = std::vector<std::pair<std::shared_ptr<Recording>, std::shared_ptr<Recording>>>;
  m.def("compare", [](const Pairs& samples, const Graph* graph, const Options& options) {
    Result result = compare_recordings(*samples.at(0).first, *samples.at(0).second, graph, options);
    for (size_t i = 1; i < samples.size(); ++i)
      result.merge(compare_recordings(*samples[i].first, *samples[i].second, graph, options));
    return to_json(result);
  });
  m.attr("UNNAMED") = kUnnamed;
  m.attr("NOT_ALL_JUDGED") = kNotAllJudged;
  m.def("rank", &rank);
  m.def("reproduces", &reproduces);
  m.def("choose_input_reading",
        [](GraphPtr graph, Interpreter interpreter, Options options, size_t count,
           const std::function<InputReading(size_t)>& reading) {
          return choose_input_reading(
              {std::move(graph), std::move(interpreter), std::move(options)}, count, reading);
        });
  m.def("is_in_full_precision", &is_in_full_precision);
  m.def("match_names", [](const Names& names, const Names& recorded, const NameMap& map) {
    return match_names(names, recorded, map).recorded_by_name;
  });
}

}  // namespace layerdiff
