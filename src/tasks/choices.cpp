// Classification and generation: each row of scores chooses one class or token.

#include <algorithm>
#include <cmath>
#include <limits>

#include "tasks/task.h"
#include "tensor/error.h"

namespace layerdiff {
namespace {

/// Of a row with a NaN. It agrees with no choice, not even with itself.
constexpr int64_t kNoChoice = std::numeric_limits<int64_t>::min();

/// How many values make one choice. A whole number is a choice already.
int64_t row_length(const Tensor& output) {
  return is_float(output.type()) ? without_trailing_ones(output.shape()).back() : 1;
}

std::vector<double> row_of(const Tensor& output, int64_t row) {
  std::vector<double> values(row_length(output));
  output.read(row * std::ssize(values), values);
  return values;
}

/// On a tie the first class wins, as with argmax.
int64_t choice_in(const Tensor& output, int64_t row) {
  if (!is_float(output.type())) return std::llround(output.at(row));
  const std::vector<double> scores = row_of(output, row);
  if (std::ranges::any_of(scores, [](double x) { return std::isnan(x); })) return kNoChoice;
  return std::ranges::max_element(scores) - scores.begin();
}

struct Choice {
  int64_t row;
  int64_t reference;
  int64_t target;

  [[nodiscard]] bool agrees() const { return reference == target && target != kNoChoice; }
};

/// One for each real row. Sequences of tokens may differ in length, and are compared from the
/// start.
std::vector<Choice> choices_of(const TaskSample& sample, const std::string& name,
                               const Tensor& theirs) {
  const Tensor& ours = sample.outputs.at(name);
  const int64_t length = row_length(ours);
  const bool comparable = !is_float(ours.type()) || ours.shape() == theirs.shape();
  const int64_t our_rows = ours.size() / length;
  const int64_t their_rows = comparable ? theirs.size() / length : 0;
  const auto real = sample.real.find(name);
  std::vector<Choice> choices;
  for (int64_t row = 0; row < std::max(our_rows, their_rows); ++row) {
    if (row < our_rows && real != sample.real.end() && real->second.at(row * length) == 0) continue;
    choices.push_back({row, row < our_rows ? choice_in(ours, row) : kNoChoice,
                       row < their_rows ? choice_in(theirs, row) : kNoChoice});
  }
  return choices;
}

View best_classes(const Tensor& output, int64_t row, bool needs_softmax) {
  constexpr size_t kShown = 3;
  if (!is_float(output.type())) return {"classes", {{output.at(row), 1}}};
  View view{.kind = "classes"};
  std::vector<double> scores = row_of(output, row);
  if (needs_softmax) apply_softmax(scores);
  while (view.rows.size() < std::min(kShown, scores.size())) {
    const auto best = std::ranges::max_element(scores);
    view.rows.push_back({static_cast<double>(best - scores.begin()), *best});
    *best = -kInfinity;
  }
  return view;
}

bool holds_choices(const std::string& name, const Tensor& output) {
  if (output.rank() == 0 || output.size() == 0) return false;
  if (!is_float(output.type())) return output.rank() < kWithTokenAxis;
  const bool holds_features = mentions(name, "hidden_state") || mentions(name, "embed");
  const Shape shape = without_trailing_ones(output.shape());
  return !holds_features && std::ssize(shape) <= kWithTokenAxis && shape.back() >= 2;
}

std::string choice_text(const Tensor& output, const char* what) {
  if (!is_float(output.type())) return "whole numbers";
  return text("the best of ", row_length(output), " ", what);
}

}  // namespace

Reading read_classification(const TaskSample& sample) {
  const Names picked = sample.pick(holds_choices, "logit");
  if (picked.empty()) return {};
  const auto score = [sample, name = picked[0]](const TensorMap& target) {
    const Tensor& ours = sample.outputs.at(name);
    const Tensor theirs = target.at(name).as(ours.type());
    const std::vector<Choice> choices = choices_of(sample, name, theirs);
    Scored scored;
    for (const Choice& choice : choices) scored.tally.add(choice.agrees() ? 0 : 1);
    if (choices.empty() || ours.shape() != theirs.shape()) return scored;
    const Choice shown = std::ranges::min(choices, {}, &Choice::agrees);
    const bool needs_softmax = !are_probabilities(row_of(ours, shown.row));
    scored.reference = best_classes(ours, shown.row, needs_softmax);
    if (shown.target != kNoChoice) scored.target = best_classes(theirs, shown.row, needs_softmax);
    return scored;
  };
  return {picked, choice_text(sample.outputs.at(picked[0]), "classes"), score};
}

Reading read_generation(const TaskSample& sample) {
  const bool reads_tokens = std::ranges::any_of(sample.inputs, [](const auto& input) {
    return !is_float(input.second.type()) && input.second.rank() > 0 &&
           input.second.rank() < kWithTokenAxis;
  });
  const auto fits = [&](const std::string& name, const Tensor& output) {
    // Without tokens to read, [batch,scores] is a classifier's.
    return holds_choices(name, output) &&
           (reads_tokens || !is_float(output.type()) ||
            std::ssize(without_trailing_ones(output.shape())) == kWithTokenAxis);
  };
  const Names picked = sample.pick(fits, "logit");
  if (picked.empty()) return {};
  const auto score = [sample, name = picked[0]](const TensorMap& target) {
    constexpr size_t kMostShown = 256;  // Chosen.
    Scored scored{.reference = {"tokens"}, .target = {"tokens"}};
    const Tensor theirs = target.at(name).as(sample.outputs.at(name).type());
    for (const Choice& choice : choices_of(sample, name, theirs)) {
      scored.tally.add(choice.agrees() ? 1 : 0);
      if (scored.reference.rows.size() == kMostShown) continue;
      scored.reference.rows.push_back({static_cast<double>(choice.reference)});
      scored.target.rows.push_back({static_cast<double>(choice.target)});
    }
    return scored;
  };
  return {picked, choice_text(sample.outputs.at(picked[0]), "tokens"), score};
}

}  // namespace layerdiff
