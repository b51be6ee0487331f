#include "diagnosis/attribute/remarks.h"

#include <algorithm>

#include "diagnosis/attribute/evidence.h"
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

std::vector<Layer> layers_of(const std::vector<KernelCheck>& kernels) {
  std::vector<Layer> layers;
  layers.reserve(kernels.size());
  for (const KernelCheck& kernel : kernels) layers.push_back(kernel.layer);
  return layers;
}

bool is_right_on_real_tokens(const Replayer& replayer, const Layer& layer, const Padding& padding) {
  const Tensor actual = replayer.actual(layer);
  if (!padding.real(layer.tensor, actual.shape())) return false;
  const Value expected = replayer.replay(layer, replayer.arithmetic);
  const Tensor mended = padding.mended(layer.tensor, expected.data, actual);
  return judge_layer(replayer, layer, expected, mended).status == Status::ok;
}

class Scales {
 public:
  Scales(const Impacts& impacts, const OutputJudge& judge, Positions healthy)
      : impacts_(impacts), judge_(judge), healthy_(std::move(healthy)) {}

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
    const double impact = impacts_.of(remarks, [&](const TensorMap& run) {
      const auto magnify = [](double y, double t) { return t == y ? y : y + kMargin * (t - y); };
      for (const auto& [name, output] : run) {
        const auto [exact, moved] = comparable(impacts_.exact().at(name), output);
        far_inside &=
            exact.shape() == moved.shape() &&
            judge_.is_close(name, {exact}, transform(DType::float64, magnify, exact, moved));
      }
    });
    if (far_inside && impact < kInfinity) return false;
    if (!of_healthy_) of_healthy_ = impacts_.of(healthy_);
    return impact > kTimesHealthy * *of_healthy_;
  }

  const Impacts& impacts_;
  const OutputJudge& judge_;
  Positions healthy_;
  std::optional<double> of_healthy_;
};

}  // namespace

LayerChecks weigh_remarks(const Job& job, LayerChecks checks) {
  const Positions remarks = with_status(checks.kernels, Status::remark);
  if (remarks.empty()) return checks;
  job.options.progress("weighing slight deviations", 0, 1);
  const std::vector<Layer> layers = layers_of(checks.kernels);
  const OutputJudge& judge = *checks.outputs.judge;
  Positions harmful;
  try {
    const Impacts impacts(job, *checks.target.kernels, layers, judge);
    Scales(impacts, judge, with_status(checks.kernels, Status::ok)).add_harmful(remarks, harmful);
  } catch (const OutOfTime&) {
    checks.outputs.doubts.push_back(cut_short("the slight deviations were weighed"));
  }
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

LayerChecks excuse_padding(const Job& job, const Sample& sample, LayerChecks checks) {
  Positions excusable = with_status(checks.kernels, Status::defect);
  if (sample.padding.empty() || excusable.empty()) return checks;
  const Replayer& replayer = *checks.target.kernels;
  const Padding padding =
      job.converted() ? Padding(job.interpreter, job.executed(), sample.inputs) : sample.padding;
  const std::vector<Layer> layers = layers_of(checks.kernels);
  std::erase_if(excusable,
                [&](size_t i) { return !is_right_on_real_tokens(replayer, layers[i], padding); });
  if (excusable.empty()) return checks;

  // A wrong mask is wrong only on the padding too, but it lets that into the real tokens.
  const OutputJudge& judge = *checks.outputs.judge;
  const Impacts impacts(job, replayer, layers, judge);
  Positions harmful;
  Scales(impacts, judge, with_status(checks.kernels, Status::ok)).add_harmful(excusable, harmful);
  if (!harmful.empty()) return checks;

  for (const size_t index : excusable) checks.kernels[index].judgement.status = Status::remark;
  std::map<size_t, Status> of_kernels;
  for (const KernelCheck& kernel : checks.kernels) {
    if (const auto at = checks.positions.find(kernel.layer.tensor); at != checks.positions.end())
      of_kernels[at->second] = std::max(of_kernels[at->second], kernel.judgement.status);
  }
  for (const auto& [position, status] : of_kernels) {
    LayerResult& layer = checks.layers[position];
    if (layer.status != Status::defect || status == Status::defect) continue;
    const bool mistranslated = std::ranges::count(checks.mistranslated, position) > 0;
    layer.status = mistranslated ? Status::conversion : status;
    layer.note = "it is wrong only on the padding; check a sample without any as well";
  }
  return checks;
}

}  // namespace layerdiff
