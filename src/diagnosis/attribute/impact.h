#pragma once

#include <functional>
#include <span>
#include <vector>

#include "comparators/statistics.h"
#include "diagnosis/judge/outputs.h"
#include "diagnosis/measure/replay.h"

namespace layerdiff {

/// A layer is blamed for a loss of precision if it holds this share of the squared output error.
inline constexpr double kBlamedShare = 0.25;

/// An impact's share of the whole squared error: at most 1, also if both are infinite.
inline double share_of(double impact, double total) { return impact >= total ? 1 : impact / total; }

/// The output error when some layers' own errors are the only ones in an otherwise exact run.
class Impacts {
 public:
  /// `outputs` holds the exact values of the outputs that count.
  Impacts(const Replayer& replayer, const std::vector<Layer>& layers, const OutputJudge& judge,
          Outputs outputs)
      : replayer_(replayer), layers_(layers), judge_(judge), outputs_(std::move(outputs)) {}
  /// For the graph that the target ran, in which all outputs count but those that the job leaves
  /// out. Computing them takes a run.
  Impacts(const Job& job, const Replayer& replayer, const std::vector<Layer>& layers,
          const OutputJudge& judge);

  [[nodiscard]] const Outputs& exact() const { return outputs_; }

  /// Squared error over squared signal, of the worst output. `chosen` are positions in the layers.
  /// `see`, if set, gets the resulting values of the outputs that count.
  [[nodiscard]] double of(std::span<const size_t> chosen,
                          const std::function<void(const TensorMap&)>& see = {}) const;

  struct Harm {
    double impact = 0;
    bool breaks_budget = false;
  };

  [[nodiscard]] Harm harm_of(std::span<const size_t> chosen) const;

  struct Share {
    size_t layer;
    double impact;
  };

  /// The layers among `candidates` that each hold at least a quarter of `total`, found by halving.
  [[nodiscard]] std::vector<Share> heavy(const Job& job, const std::vector<size_t>& candidates,
                                         double total) const;

 private:
  struct Search {
    const Job& job;
    double total;
    int runs = 0;
    NameSet explained;
    std::vector<Share> found;
  };

  [[nodiscard]] Outputs outputs_with(std::span<const size_t> chosen) const;
  [[nodiscard]] Value with_own_error(const Layer& layer, const Value& exact,
                                     std::map<std::string, Value>& shared) const;
  void search(std::span<const size_t> candidates, Search& state) const;

  const Replayer& replayer_;
  const std::vector<Layer>& layers_;
  const OutputJudge& judge_;
  Outputs outputs_;
};

}  // namespace layerdiff
