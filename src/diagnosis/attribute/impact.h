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

/// Squared error over squared signal, of the worst tapped output among those in `exact`.
double worst_error(const std::map<std::string, Value>& exact, const OutputChecks& outputs);

/// An impact's share of the whole squared error: at most 1, also if both are infinite.
inline double share_of(double impact, double total) { return impact >= total ? 1 : impact / total; }

/// The output error when some layers' own errors are the only ones in an otherwise exact run.
class Impacts {
 public:
  /// `outputs` holds the exact values of the outputs that count.
  Impacts(const Replayer& replayer, const std::vector<Layer>& layers,
          std::map<std::string, Value> outputs)
      : replayer_(replayer), layers_(layers), outputs_(std::move(outputs)) {}
  /// All of the graph's outputs count. Computing them takes a run.
  Impacts(const Replayer& replayer, const std::vector<Layer>& layers);

  /// Squared error over squared signal, of the worst output. `chosen` are positions in the layers.
  /// `see`, if set, gets each output's exact and resulting values.
  [[nodiscard]] double of(std::span<const size_t> chosen,
                          const std::function<void(const Tensor&, const Tensor&)>& see = {}) const;

  struct Harm {
    double impact = 0;
    bool breaks_budget = false;
  };

  [[nodiscard]] Harm harm_of(std::span<const size_t> chosen, const Budget& budget) const;

  struct Share {
    size_t layer;
    double impact;
  };

  /// The layers among `candidates` that each hold at least a quarter of `total`, found by halving.
  [[nodiscard]] std::vector<Share> heavy(const std::vector<size_t>& candidates, double total) const;

 private:
  struct Search {
    double total;
    int runs = 0;
    NameSet explained;
    std::vector<Share> found;
  };

  [[nodiscard]] std::map<std::string, Value> outputs_with(std::span<const size_t> chosen) const;
  [[nodiscard]] Value with_own_error(const Layer& layer, const Value& exact) const;
  void search(std::span<const size_t> candidates, Search& state) const;

  const Replayer& replayer_;
  const std::vector<Layer>& layers_;
  std::map<std::string, Value> outputs_;
};

}  // namespace layerdiff
