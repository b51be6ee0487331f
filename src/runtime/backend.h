#pragma once

#include <functional>
#include <memory>
#include <string>

#include "graph/graph.h"
#include "tensor/recording.h"

namespace layerdiff {

using Sink = std::function<void(const std::string& name, const Tensor& tensor)>;

struct Request {
  TensorMap inputs;
  Names taps;      ///< The tensors wanted, the graph's outputs among them.
  Names disabled;  ///< Optimiser passes to leave out, from Backend::passes().
};

/// Something that runs a model.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Hands tensors to the sink, in any order. It may give more or fewer than were asked for.
  /// Throws TargetError if the model does not run.
  virtual void run(const Graph& graph, const Request& request, const Sink& sink) = 0;

  /// Keeps a run in memory. A backend whose tensors are in a file already overrides this.
  virtual std::shared_ptr<Recording> record(const Graph& graph, const Request& request) {
    auto recording = std::make_shared<MemoryRecording>();
    run(graph, request, [&](const std::string& name, const Tensor& t) { recording->add(name, t); });
    return recording;
  }

  /// What to tap, given what the graph allows. Asked after the untapped run.
  virtual Names choose_taps(Names tappable) { return tappable; }

  /// The optimiser passes that a request can disable.
  virtual Names passes() { return {}; }

  /// The nodes that the runs so far left to another device, each with the reason.
  virtual NameMap fallen_back() { return {}; }
};

}  // namespace layerdiff
