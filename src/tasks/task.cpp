#include "tasks/task.h"

#include <algorithm>
#include <cmath>

#include "tensor/error.h"
#include "tensor/layout.h"

namespace layerdiff {

void Tally::add(double value) { merge({{value}, {1}, value, value}); }

void Tally::merge(const Tally& other) {
  hits.resize(std::max(hits.size(), other.hits.size()));
  cases.resize(hits.size());
  for (size_t i = 0; i < other.hits.size(); ++i) {
    hits[i] += other.hits[i];
    cases[i] += other.cases.at(i);
  }
  lowest = std::min(lowest, other.lowest);
  highest = std::max(highest, other.highest);
}

bool Tally::empty() const {
  return std::ranges::all_of(cases, [](double count) { return count == 0; });
}

double Tally::mean() const {
  double sum = 0;
  double classes = 0;
  for (size_t i = 0; i < cases.size(); ++i) {
    if (cases[i] == 0) continue;
    sum += hits.at(i) / cases[i];
    ++classes;
  }
  return sum / classes;
}

Names TaskSample::pick(const std::function<bool(const std::string&, const Tensor&)>& fits,
                       const char* hint) const {
  Names picked;
  for (const std::string& name : names) {
    if (!fits(name, outputs.at(name))) continue;
    if (mentions(name, hint)) return {name};
    if (picked.empty()) picked = {name};
  }
  return picked;
}

Tensor TaskSample::picture() const {
  for (const auto& [name, input] : inputs) {
    if (input.rank() == kImageRank && std::min(input.dim(1), input.dim(-1)) <= kMostChannels)
      return input;
  }
  return {};
}

bool TaskSample::is_channel_last() const {
  const Tensor input = picture();
  return input && input.dim(1) > kMostChannels;
}

double Task::score(const Tally& tally) const {
  if (tally.empty()) return kNaN;
  if (kind == Kind::share) return tally.mean();
  return higher_is_better ? tally.lowest : tally.highest;
}

double Task::badness(const Tally& tally) const {
  if (tally.empty()) return higher_is_better ? -1 : 0;
  return higher_is_better ? -score(tally) : score(tally);
}

const std::vector<Task>& all_tasks() {
  using enum Task::Kind;
  static const std::vector<Task> kTasks{
      {"classification", "top1_flips", false, share,
       "scores of classes such as [batch,classes], or whole numbers for labels",
       read_classification},
      {"embedding", "embedding_cosine", true, worst, "[batch,features] or [batch,tokens,features]",
       read_embedding},
      {"detection", "matched_boxes", true, share,
       "decoded boxes with their scores, or a map of probabilities such as [batch,1,height,width]",
       read_detection},
      {"segmentation", "iou", true, share,
       "[batch,classes,height,width], or a map of labels or probabilities", read_segmentation},
      {"generation", "token_agreement", true, share,
       "logits such as [batch,tokens,vocabulary], or whole numbers for tokens", read_generation},
      {"audio", "spectral_distance_db", false, worst, "a waveform of at least 1,024 values",
       read_audio}};
  return kTasks;
}

const Task& task_named(const std::string& name) {
  const auto found = std::ranges::find(all_tasks(), name, &Task::name);
  require(found != all_tasks().end(), "unknown task '", name, "': use one of ",
          list_of(all_tasks(), ", ", &Task::name));
  return *found;
}

bool mentions(const std::string& name, const char* part) {
  const auto lower = [](unsigned char c) { return std::tolower(c); };
  const std::string_view wanted = part;
  return wanted.empty() || !std::ranges::search(name, wanted, {}, lower).empty();
}

bool are_probabilities(const std::vector<double>& values) {
  constexpr double kRounding = 1e-4;  // A fast sigmoid may leave its range by a little.
  return std::ranges::none_of(values, [](double x) { return x < -kRounding || x > 1 + kRounding; });
}

void apply_softmax(std::span<double> scores) {
  const double peak = std::ranges::max(scores);
  double sum = 0;
  for (double& score : scores) sum += score = std::exp(score - peak);
  for (double& score : scores) score /= sum;
}

Shape without_trailing_ones(Shape shape) {
  while (shape.size() > 2 && shape.back() == 1) shape.pop_back();
  return shape;
}

}  // namespace layerdiff
