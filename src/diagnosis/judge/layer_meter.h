#pragma once

#include "diagnosis/acquire/sample.h"
#include "diagnosis/align/coding.h"
#include "diagnosis/job.h"
#include "diagnosis/judge/judgement.h"
#include "diagnosis/judge/layer_result.h"

namespace layerdiff {

/// Measures the layers of the user's model against one run of the reference. They must come in
/// order, since that run keeps only the tensors that it still needs.
class LayerMeter {
 public:
  LayerMeter(const Job& job, const Sample& sample);

  /// The next layer, with its total error. `source` replays the user's model.
  LayerResult measure(const Replayer& source, const Layer& layer, const Tensor& actual,
                      const Judgement& judgement);
  /// Over the elements that are no padding.
  [[nodiscard]] Comparison compare(const std::string& tensor, const Tensor& expected,
                                   const Tensor& actual) const;
  /// What the report draws of it. Nothing once enough layers of its kind have that.
  std::optional<Detail> detail(const LayerResult& layer, const Tensor& expected,
                               const Tensor& actual, const Coding& coding);
  /// The reference's value of the next layer, or of an output. Absent if it cannot be computed.
  Value reference(const std::string& tensor);
  /// Whether the time limit has left a value of the reference absent.
  [[nodiscard]] bool is_cut_short() const { return is_cut_short_; }

 private:
  const Job& job_;
  const Sample& sample_;
  Run run_;
  NameSet chosen_names_;  ///< What the user's own reference has.
  int healthy_details_ = 0;
  bool is_cut_short_ = false;
  int suspect_details_ = 0;
};

}  // namespace layerdiff
