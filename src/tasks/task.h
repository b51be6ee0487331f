// What a model's users watch: the decisions that follow from its outputs, on both sides.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tasks/view.h"
#include "tensor/format.h"
#include "tensor/recording.h"

namespace layerdiff {

/// Sums from which a score follows, so that those of several samples add up.
struct Tally {
  /// One for each class of a segmentation. The other tasks have just one.
  std::vector<double> hits;
  std::vector<double> cases;
  double lowest = kInfinity;  ///< Of the single values that `add` got.
  double highest = -kInfinity;

  /// One more case.
  void add(double value);
  void merge(const Tally& other);
  [[nodiscard]] bool empty() const;
  /// Hits over cases, averaged over the classes that have a case.
  [[nodiscard]] double mean() const;
};

/// One sample, as the reference sees it.
struct TaskSample {
  TensorMap inputs;
  Names names;  ///< Of the outputs that may be read, in the model's order.
  TensorMap outputs;
  TensorMap real;  ///< For the outputs that have padding: 1 at real tokens, and 0 elsewhere.
  Tensor mask;     ///< The attention mask, if there is one.

  /// The first output that fits, unless a later one has `hint` in its name. Empty if none fits.
  [[nodiscard]] Names pick(
      const std::function<bool(const std::string& name, const Tensor& output)>& fits,
      const char* hint = "") const;
  /// The first input that is a batch of pictures. Absent if there is none.
  [[nodiscard]] Tensor picture() const;
  [[nodiscard]] bool is_channel_last() const;
};

struct Scored {
  Tally tally;
  View reference;
  View target;
};

/// How a task reads the outputs of one sample. The reference's values decide that.
struct Reading {
  Names outputs;  ///< Empty if none fits the task.
  std::string text;
  /// Of the target's outputs, which may have any shape and any values.
  std::function<Scored(const TensorMap& target)> score;
};

struct Task {
  /// A share is taken over all samples together. Any other score is that of the worst sample.
  enum class Kind : uint8_t { share, worst };

  std::string name;
  std::string metric;
  bool higher_is_better;
  Kind kind;
  std::string needs;  ///< The outputs that fit, for a message.
  Reading (*read)(const TaskSample&);

  [[nodiscard]] double score(const Tally& tally) const;
  /// Orders tallies from best to worst.
  [[nodiscard]] double badness(const Tally& tally) const;
};

const std::vector<Task>& all_tasks();
/// Throws InputError for an unknown name.
const Task& task_named(const std::string& name);

Reading read_classification(const TaskSample& sample);
Reading read_embedding(const TaskSample& sample);
Reading read_detection(const TaskSample& sample);
Reading read_segmentation(const TaskSample& sample);
Reading read_generation(const TaskSample& sample);
Reading read_audio(const TaskSample& sample);

bool mentions(const std::string& name, const char* part);
/// Whether the values can be probabilities, and so need no sigmoid or softmax.
bool are_probabilities(const std::vector<double>& values);
void apply_softmax(std::span<double> scores);
/// [1,1000,1,1] as [1,1000]. The first two axes stay.
Shape without_trailing_ones(Shape shape);

}  // namespace layerdiff
