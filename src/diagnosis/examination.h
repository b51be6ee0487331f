// The diagnosis of one sample. examination.cpp measures; blame.cpp makes the findings.
#pragma once

#include <array>
#include <memory>

#include "diagnosis/causes/causes.h"
#include "diagnosis/conversion.h"
#include "diagnosis/diagnosis.h"
#include "diagnosis/tapping.h"
#include "diagnosis/walk.h"

namespace layerdiff {

class Examination {
 public:
  /// `probe` is null for a recorded target.
  Examination(Diagnosis& diagnosis, const TensorMap& inputs, const Observation& observation,
              Probe* probe, const Recording* reference);
  Result run();

 private:
  friend class Sighting;

  /// Aligns the taps and judges each layer.
  void measure();
  /// What the kernels of a stretch of the target's graph came to.
  struct Kernel {
    Inspection inspection;  ///< Without its tensor.
    std::optional<Comparison> error;
    std::optional<Finding> finding;
  };

  void align();
  void walk_kernels();
  /// A file of the wrong size is no fault of the layer that it is named after.
  void require_whole_file(const Step& step) const;
  /// Marks a layer unchecked if it fails a replay that cannot be faithful, or passes on another
  /// device.
  void discount(const Layer& layer, Inspection& inspection) const;
  void walk_conversion();
  /// Adds the next layer of the user's model to the result, with its total error.
  LayerResult& add_layer(const Layer& layer, const Tensor& actual, const Inspection& inspection);
  void add_detail(LayerResult& layer, const Tensor& expected, const Tensor& actual,
                  const Coding& coding);
  void add_uncovered();
  void compare_outputs();
  void count_agreement(OutputResult& output, const Tensor& ours, const Tensor& theirs);
  /// An output as real numbers, or absent if the recording lacks it.
  [[nodiscard]] Tensor output_of(const Recording& recording, const std::string& name) const;

  void blame_input(const InputFault& fault);
  [[nodiscard]] Finding accuse(const Suspect& suspect);
  void report(LayerResult& layer, Finding finding);
  [[nodiscard]] bool only_untapped_fails() const;
  void blame_fusion();
  [[nodiscard]] bool tapping_changed_the_result();
  void blame_precision();
  void blame_loss(size_t index, double impact, double total);
  void measure_impacts();

  [[nodiscard]] Replayer& source() const {
    return conversion_ ? conversion_->replayer() : *kernels_;
  }
  [[nodiscard]] const std::vector<Layer>& source_layers() const {
    return conversion_ ? conversion_->layers() : kernel_layers_;
  }

  Diagnosis& diagnosis_;
  const Options& options_;
  const Graph& graph_;
  const Graph& executed_;
  const TensorMap& inputs_;
  const Observation& observation_;
  Probe* probe_;
  const Recording* reference_;
  NameSet in_reference_;

  NameMap recorded_names_;
  NameMap anchor_map_;
  std::unique_ptr<Taps> taps_;
  std::unique_ptr<Replayer> kernels_;
  std::vector<Layer> kernel_layers_;
  std::map<std::string, Kernel> kernel_results_;  ///< Only with a target model.
  std::set<size_t> faulty_nodes_;                 ///< Of the target's graph.
  std::unique_ptr<Conversion> conversion_;
  std::unique_ptr<Run> exact_;
  std::map<std::string, Value> exact_outputs_;
  TensorMap tapped_outputs_;
  TensorMap shipped_outputs_;
  bool any_fault_ = false;  ///< Ignored ones too.
  int explained_ = 0;
  std::array<int, 2> detailed_{};  ///< Healthy layers, and suspect ones.
  Result result_;
};

}  // namespace layerdiff
