#include "diagnosis/attribute/remarks.h"

#include <algorithm>

#include "diagnosis/attribute/impact.h"
#include "tensor/blocks.h"

namespace layerdiff {
namespace {

using Positions = std::vector<size_t>;

Positions with_status(const std::vector<KernelCheck>& kernels, Status status) {
  Positions found;
  for (size_t i = 0; i < kernels.size(); ++i) {
    if (kernels[i].judgement.status == status) found.push_back(i);
  }
  return found;
}

class Scales {
 public:
  Scales(const Impacts& impacts, const Budget& budget, Positions healthy)
      : impacts_(impacts), budget_(budget), healthy_(std::move(healthy)) {}

  /// Finds by halving those of `remarks` that each do harm.
  void add_harmful(std::span<const size_t> remarks, Positions& harmful) {
    constexpr size_t kEnough = 4;  // Chosen: each takes several runs, and one decides the verdict.
    if (harmful.size() >= kEnough || !harm(remarks)) return;
    if (remarks.size() == 1) return harmful.push_back(remarks[0]);
    add_harmful(remarks.first(remarks.size() / 2), harmful);
    add_harmful(remarks.subspan(remarks.size() / 2), harmful);
  }

 private:
  bool harm(std::span<const size_t> remarks) {
    // Chosen: an error is far inside the budget if one this many times as large is still inside.
    constexpr double kMargin = 4;
    // A quantiser or another jump magnifies any rounding. Chosen: to be more than that, a squared
    // error must be this many times that of all healthy layers together.
    constexpr double kTimesHealthy = 4;
    bool far_inside = true;
    const double impact = impacts_.of(remarks, [&](const Tensor& exact, const Tensor& moved) {
      const auto magnify = [](double y, double t) { return t == y ? y : y + kMargin * (t - y); };
      far_inside &= exact.shape() == moved.shape() &&
                    budget_.met_by(exact, transform(DType::float64, magnify, exact, moved));
    });
    if (far_inside && impact < kInfinity) return false;
    if (!of_healthy_) of_healthy_ = impacts_.of(healthy_);
    return impact > kTimesHealthy * *of_healthy_;
  }

  const Impacts& impacts_;
  const Budget& budget_;
  Positions healthy_;
  std::optional<double> of_healthy_;
};

}  // namespace

LayerChecks weigh_remarks(const Budget& budget, LayerChecks checks) {
  const Positions remarks = with_status(checks.kernels, Status::remark);
  if (remarks.empty()) return checks;
  std::vector<Layer> layers;
  layers.reserve(checks.kernels.size());
  for (const KernelCheck& kernel : checks.kernels) layers.push_back(kernel.layer);
  const Impacts impacts(*checks.target.kernels, layers);

  Positions harmful;
  Scales(impacts, budget, with_status(checks.kernels, Status::ok)).add_harmful(remarks, harmful);
  for (const size_t index : harmful) {
    KernelCheck& kernel = checks.kernels[index];
    kernel.judgement.status = Status::defect;
    const auto position = checks.positions.find(kernel.layer.tensor);
    if (position == checks.positions.end()) continue;
    checks.layers[position->second].status = Status::defect;
    checks.layers[position->second].note = "its error is slight, but the outputs feel it";
  }
  return checks;
}

}  // namespace layerdiff
