#include "tasks/boxes.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tensor/error.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

constexpr int64_t kCoordinates = 4;
constexpr int64_t kWithBatchAxis = 3;
/// As in the PASCAL VOC challenge.
constexpr double kLeastIou = 0.5;
/// Chosen: a box that is more likely there than not.
constexpr double kConfident = 0.5;

using Rows = std::vector<std::vector<double>>;

/// Some columns of an output that has a row for each box.
struct Columns {
  std::string output;  ///< Empty if the detector has no such columns.
  int64_t width = 1;   ///< Of the whole row.
  int64_t begin = 0;
  int64_t end = 1;
  bool transposed = false;  ///< The boxes are the last axis.

  explicit operator bool() const { return !output.empty(); }

  [[nodiscard]] Columns part(int64_t first, int64_t last) const {
    return {output, width, first, last, transposed};
  }

  [[nodiscard]] Rows of(const TensorMap& outputs) const {
    if (output.empty()) return {};
    Tensor table = outputs.at(output);
    if (transposed && table.rank() == kWithBatchAxis)
      table = layerdiff::transposed(table, {0, 2, 1});
    if (width > 1 && (table.rank() == 0 || table.dim(-1) != width)) return {};
    Rows rows(table.size() / width, std::vector<double>(end - begin));
    for (int64_t i = 0; i < std::ssize(rows); ++i) table.read(i * width + begin, rows[i]);
    return rows;
  }
};

enum class Activation : uint8_t { none, sigmoid, softmax };

/// Where a detector keeps each part of a box.
struct Form {
  Columns coordinates;
  Columns score;  ///< Multiplies the class's score, if there are both.
  Columns label;
  Columns class_scores;
  bool centred = false;  ///< The coordinates are the centre and the size, and not two corners.
  Activation activation = Activation::none;
  std::optional<int64_t> background;  ///< The class that stands for no object.

  /// A head that gives probabilities for each anchor finds one thing many times.
  [[nodiscard]] bool needs_suppression() const {
    return class_scores && activation == Activation::none;
  }
};

bool all_probabilities(const Rows& rows) { return std::ranges::all_of(rows, are_probabilities); }

bool all_whole(const Rows& rows) {
  return std::ranges::all_of(rows, [](const auto& row) { return row[0] == std::round(row[0]); });
}

bool sums_to_one(const std::vector<double>& row) {
  constexpr double kRounding = 1e-3;
  return std::abs(std::accumulate(row.begin(), row.end(), 0.0) - 1) < kRounding;
}

/// The output that has one number for each box, and whose name and values fit.
Columns companion(const TaskSample& sample, const Shape& boxes, bool is_label) {
  const Names picked = sample.pick([&](const std::string& name, const Tensor& x) {
    const bool named_so = mentions(name, "label") || mentions(name, "class");
    const bool holds_labels = !is_float(x.type()) || named_so || !are_probabilities(x.doubles());
    return x.shape() == Shape(boxes.begin(), boxes.end() - 1) && holds_labels == is_label;
  });
  return picked.empty() ? Columns() : Columns{picked[0]};
}

/// Coordinates in one output and scores in another, as from DETR, SSD and Faster R-CNN.
std::optional<Form> separate_outputs(const TaskSample& sample, const std::string& name) {
  const Shape& shape = sample.outputs.at(name).shape();
  if (shape.back() != kCoordinates) return std::nullopt;
  Form form;
  form.coordinates = {name, kCoordinates, 0, kCoordinates};
  form.score = companion(sample, shape, false);
  form.label = companion(sample, shape, true);
  if (form.score) return form;
  const Names scores = sample.pick([&](const std::string& other, const Tensor& x) {
    return other != name && is_float(x.type()) && x.rank() == std::ssize(shape) && x.dim(-1) > 0 &&
           std::equal(shape.begin(), shape.end() - 1, x.shape().begin()) &&
           !mentions(other, "hidden_state");
  });
  if (scores.empty()) return std::nullopt;
  const int64_t classes = sample.outputs.at(scores[0]).dim(-1);
  form.class_scores = {scores[0], classes, 0, classes};
  return form;
}

/// A finished list, as after suppression: coordinates, a score, and a class here or elsewhere.
std::optional<Form> finished_list(const TaskSample& sample, const std::string& name) {
  const Shape& shape = sample.outputs.at(name).shape();
  const Columns row{name, shape.back()};
  if (row.width != kCoordinates + 1 && row.width != kCoordinates + 2) return std::nullopt;
  Form form{row.part(0, kCoordinates), row.part(kCoordinates, kCoordinates + 1),
            row.width > kCoordinates + 1 ? row.part(kCoordinates + 1, row.width)
                                         : companion(sample, shape, true)};
  const bool fits = form.label && all_whole(form.label.of(sample.outputs)) &&
                    all_probabilities(form.score.of(sample.outputs));
  return fits ? std::optional(form) : std::nullopt;
}

/// A head of YOLO's. Versions 5 to 7 have [batch, anchors, 4 + 1 + classes], and the later ones
/// [batch, 4 + classes, anchors].
std::optional<Form> anchor_head(const TaskSample& sample, const std::string& name) {
  const Shape& shape = sample.outputs.at(name).shape();
  if (std::ssize(shape) != kWithBatchAxis || !sample.picture()) return std::nullopt;
  const bool is_later = shape[1] < shape[2];
  const Columns row{name, std::min(shape[1], shape[2]), 0, 0, is_later};
  const int64_t first_class = kCoordinates + (is_later ? 0 : 1);
  if (row.width <= first_class ||
      !all_probabilities(row.part(kCoordinates, row.width).of(sample.outputs)))
    return std::nullopt;
  // A reader of text has probabilities of that shape too, which are a softmax over the last axis.
  if (std::ranges::all_of(Columns{name, shape[2], 0, shape[2]}.of(sample.outputs), sums_to_one))
    return std::nullopt;
  Form form;
  form.coordinates = row.part(0, kCoordinates);
  if (!is_later) form.score = row.part(kCoordinates, first_class);
  form.class_scores = row.part(first_class, row.width);
  return form;
}

bool has_corners(const std::vector<double>& c) { return !(c[2] < c[0] || c[3] < c[1]); }

/// Offsets from an anchor, as YOLOX and the raw heads of SSD give, are neither corners nor sizes.
bool is_decoded(const Rows& coordinates) {
  const auto has_size = [](const auto& c) { return !(c[2] < 0 || c[3] < 0); };
  return std::ranges::all_of(coordinates, has_corners) ||
         std::ranges::all_of(coordinates, has_size);
}

/// Adds what only the reference's values tell.
Form with_conventions(Form form, const TensorMap& outputs) {
  form.centred = !std::ranges::all_of(form.coordinates.of(outputs), has_corners);
  const Rows scores = form.class_scores.of(outputs);
  if (scores.empty() || form.score) return form;
  const auto classes = std::ssize(scores[0]);
  const auto mostly_wins = [&](int64_t label) {
    const auto wins = [&](const auto& row) { return row[label] == std::ranges::max(row); };
    return classes > 1 && 2 * std::ranges::count_if(scores, wins) > std::ssize(scores);
  };
  // Scores that compete have a class for no object, which most boxes have. Those that do not are
  // mostly negative.
  const bool are_logits = !all_probabilities(scores);
  const auto has_positive = [](const auto& row) { return std::ranges::max(row) > 0; };
  const bool compete = are_logits ? std::ranges::all_of(scores, has_positive)
                                  : std::ranges::all_of(scores, sums_to_one);
  for (const int64_t end : {int64_t{0}, classes - 1}) {
    if (compete && mostly_wins(end)) form.background = end;
  }
  if (are_logits) form.activation = compete ? Activation::softmax : Activation::sigmoid;
  return form;
}

void take_best_class(const Form& form, std::vector<double> scores, Box& box) {
  if (form.activation == Activation::softmax) apply_softmax(scores);
  if (form.background) scores[*form.background] = -kInfinity;
  const auto best = std::ranges::max_element(scores);
  box.label = best - scores.begin();
  box.score *= form.activation == Activation::sigmoid ? 1 / (1 + std::exp(-*best)) : *best;
}

std::vector<Box> read_boxes(const Form& form, const TensorMap& outputs) {
  const Rows coordinates = form.coordinates.of(outputs);
  const Rows scores = form.score.of(outputs);
  const Rows labels = form.label.of(outputs);
  const Rows class_scores = form.class_scores.of(outputs);
  const auto lacks_rows = [&](const Columns& columns, const Rows& rows) {
    return columns && rows.size() != coordinates.size();
  };
  if (lacks_rows(form.score, scores) || lacks_rows(form.label, labels) ||
      lacks_rows(form.class_scores, class_scores))
    return {};
  const Tensor& table = outputs.at(form.coordinates.output);
  const int64_t pictures = table.rank() == kWithBatchAxis ? table.dim(0) : 1;

  std::vector<Box> boxes;
  for (int64_t i = 0; i < std::ssize(coordinates); ++i) {
    const std::vector<double>& c = coordinates[i];
    Box box{c[0], c[1], c[2], c[3]};
    if (form.centred) box = {c[0] - c[2] / 2, c[1] - c[3] / 2, c[0] + c[2] / 2, c[1] + c[3] / 2};
    box.picture = i * pictures / std::ssize(coordinates);
    if (form.score) box.score = scores[i][0];
    if (form.label) box.label = std::llround(labels[i][0]);
    if (form.class_scores) take_best_class(form, class_scores[i], box);
    if (box.score >= kConfident) boxes.push_back(box);
  }
  std::ranges::stable_sort(boxes, std::greater<>(), &Box::score);
  if (!form.needs_suppression()) return boxes;
  std::vector<Box> kept;
  for (const Box& box : boxes) {
    if (std::ranges::none_of(kept, [&](const Box& better) { return same_thing(better, box); }))
      kept.push_back(box);
  }
  return kept;
}

BoxReader reader_of(const Form& form) {
  Names outputs;
  for (const Columns& columns : {form.coordinates, form.score, form.label, form.class_scores}) {
    if (columns && std::ranges::count(outputs, columns.output) == 0)
      outputs.push_back(columns.output);
  }
  std::string how = text("boxes by their ", form.centred ? "centre and size" : "corners",
                         ", with a score of at least ", kConfident);
  if (form.activation != Activation::none)
    how += form.activation == Activation::softmax ? " after a softmax" : " after a sigmoid";
  if (form.background) how += text(", without the class ", *form.background);
  if (form.needs_suppression()) how += ", after suppression";
  return {outputs, how, [form](const TensorMap& given) { return read_boxes(form, given); }};
}

}  // namespace

double iou(const Box& a, const Box& b) {
  const auto area = [](const Box& box) {
    return std::max(box.right - box.left, 0.0) * std::max(box.bottom - box.top, 0.0);
  };
  const double shared = area({std::max(a.left, b.left), std::max(a.top, b.top),
                              std::min(a.right, b.right), std::min(a.bottom, b.bottom)});
  const bool equal =
      a.left == b.left && a.top == b.top && a.right == b.right && a.bottom == b.bottom;
  return equal ? 1 : shared / (area(a) + area(b) - shared);
}

bool same_thing(const Box& a, const Box& b) {
  return a.picture == b.picture && a.label == b.label && iou(a, b) >= kLeastIou;
}

std::optional<BoxReader> listed_boxes(const TaskSample& sample) {
  // An output that is named for boxes goes first, since the scores of four classes look the same.
  Names names = sample.names;
  std::ranges::stable_partition(names, [](const std::string& x) { return mentions(x, "box"); });
  for (const auto form_of : {separate_outputs, finished_list, anchor_head}) {
    for (const std::string& name : names) {
      const Tensor& output = sample.outputs.at(name);
      if (!is_float(output.type()) || output.rank() < 2 || output.rank() > kWithBatchAxis) continue;
      const std::optional<Form> form = form_of(sample, name);
      if (form && is_decoded(form->coordinates.of(sample.outputs)))
        return reader_of(with_conventions(*form, sample.outputs));
    }
  }
  return std::nullopt;
}

}  // namespace layerdiff
