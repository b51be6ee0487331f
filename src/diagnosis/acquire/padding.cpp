#include "diagnosis/acquire/padding.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "tasks/task.h"
#include "tensor/blocks.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

/// Chosen: real tokens change by less than this, in mean squares, of what the padding does. They do
/// change a little in a model that takes its quantisers' ranges from all tokens.
constexpr double kMostLeak = 0.05;

bool is_attention_mask(const std::string& name, const Tensor& input) {
  const bool named_so = mentions(name, "attention_mask") || mentions(name, "attn_mask") ||
                        mentions(name, "input_mask");
  return named_so && input.rank() == 2 &&
         std::ranges::all_of(input.doubles(), [](double x) { return x == 0 || x == 1; });
}

/// An encoder's mask says nothing of the decoder's tokens, even if they are as many.
std::pair<bool, bool> side_of(const std::string& input) {
  return {mentions(input, "encoder"), mentions(input, "decoder")};
}

/// Each masked token becomes a copy of a real one, since those are surely valid.
Tensor with_other_padding(const Tensor& input, const Tensor& mask) {
  const int64_t length = mask.dim(1);
  Ints sources = iota(mask.size());
  for (int64_t start = 0; start < mask.size(); start += length) {
    Ints real;
    for (int64_t i = start; i < start + length; ++i) {
      if (mask.at(i) == 1) real.push_back(i);
    }
    for (int64_t i = start; i < start + length && !real.empty(); ++i) {
      if (mask.at(i) == 0) sources[i] = real[i % std::ssize(real)];
    }
  }
  const Tensor tokens = input.reshaped({mask.size(), input.size() / mask.size()});
  return taken(tokens, 0, sources).reshaped(input.shape());
}

TensorMap with_other_padding(TensorMap inputs, const std::string& mask_name) {
  const Tensor mask = inputs.at(mask_name);
  for (auto& [name, input] : inputs) {
    const bool same_side = side_of(name) == side_of(mask_name);
    if (same_side && !is_attention_mask(name, input) && input.rank() >= 2 &&
        Shape{input.dim(0), input.dim(1)} == mask.shape())
      input = with_other_padding(input, mask);
  }
  return inputs;
}

/// Each way to lay the mask over a tensor: along one axis with the batch on another, where it may
/// be folded with the heads, or with both on one axis.
std::vector<Tensor> ways_to_lay(const Tensor& mask, const Shape& shape) {
  const int64_t batch = mask.dim(0);
  const int64_t rank = std::ssize(shape);
  std::vector<Tensor> ways;
  for (int64_t axis = 0; axis < rank; ++axis) {
    Shape laid(rank, 1);
    laid[axis] = shape[axis];
    if (shape[axis] == mask.size()) ways.push_back(mask.reshaped(laid));
    if (shape[axis] != mask.dim(1) || batch == 1) continue;
    for (int64_t other = 0; other < rank; ++other) {
      if (other == axis || shape[other] % batch != 0) continue;
      Ints items = iota(shape[other]);
      for (int64_t& item : items) item /= shape[other] / batch;
      const Tensor rows = taken(mask, 0, items);
      Shape both = laid;
      both[other] = shape[other];
      ways.push_back((other < axis ? rows : transposed(rows, {1, 0})).reshaped(both));
    }
  }
  return ways;
}

Tensor real_in_both(const Tensor& a, const Tensor& b) {
  const Shape shape = broadcast(a.shape(), b.shape());
  return transform(DType::uint8, std::multiplies<>(), expanded(a, shape), expanded(b, shape));
}

/// The mean squared change of the elements that are marked as real, over that of the others.
double leak_of(const Tensor& marks, const Tensor& before, const Tensor& after) {
  std::array<double, 2> squares{};
  std::array<double, 2> counts{};
  each(
      [&](double mark, double x, double y) {
        squares.at(mark == 0 ? 0 : 1) += std::isfinite(x - y) ? (x - y) * (x - y) : 0;
        ++counts.at(mark == 0 ? 0 : 1);
      },
      expanded(marks, before.shape()), before, after);
  if (squares[0] == 0 || counts[1] == 0) return kInfinity;
  return (squares[1] / counts[1]) / (squares[0] / counts[0]);
}

/// Absent unless one way to lay the mask, or two as in attention's scores, hold all the change.
Tensor marks_of(const Tensor& mask, const Tensor& before, const Tensor& after) {
  if (!before || !after || before.shape() != after.shape() || identical(before, after)) return {};
  const std::vector<Tensor> ways = ways_to_lay(mask, before.shape());
  Tensor best;
  double least = kInfinity;
  const auto consider = [&](const Tensor& marks, double limit) {
    const double leak = leak_of(marks, before, after);
    if (leak >= std::min(least, limit)) return;
    best = marks;
    least = leak;
  };
  for (const Tensor& way : ways) consider(way, kInfinity);
  const double of_one = least;
  for (size_t i = 0; i < ways.size() && least > 0; ++i) {
    for (size_t j = 0; j < i; ++j) consider(real_in_both(ways[i], ways[j]), kMostLeak * of_one);
  }
  return least < kMostLeak ? best : Tensor();
}

bool counts(double mark, double expected, double actual) {
  return mark != 0 || (std::isfinite(expected) && !std::isfinite(actual));
}

}  // namespace

Tensor attention_mask(const TensorMap& inputs) {
  const auto found = std::ranges::find_if(
      inputs, [](const auto& input) { return is_attention_mask(input.first, input.second); });
  return found == inputs.end() ? Tensor() : found->second;
}

Padding::Padding(const Interpreter& interpreter, const Graph& graph, const TensorMap& inputs) {
  for (const auto& [mask_name, input] : inputs) {
    if (!is_attention_mask(mask_name, input) || std::ranges::count(input.doubles(), 0) == 0)
      continue;
    const Tensor mask = input.as(DType::uint8);
    Run given(interpreter, graph, inputs);
    Run altered(interpreter, graph, with_other_padding(inputs, mask_name));
    for (const std::string& name : graph.computed()) {
      const Tensor before = given.value_of(name).data;
      Tensor marks;
      try {
        marks = marks_of(mask, before, altered.value_of(name).data);
      } catch (const InputError&) {
        break;  // The model does not take other tokens there, so they count from here on.
      }
      if (!marks) continue;
      if (real_.contains(name)) marks = real_in_both(marks, real_.at(name).marks);
      real_[name] = {before.shape(), marks};
    }
  }
}

Tensor Padding::real(const std::string& tensor, const Shape& shape) const {
  const auto found = real_.find(tensor);
  if (found == real_.end() || found->second.shape != shape) return {};
  return expanded(found->second.marks, shape);
}

Tensor Padding::mended(const std::string& tensor, const Tensor& expected,
                       const Tensor& actual) const {
  const Tensor marks = real(tensor, actual.shape());
  if (!marks || expected.shape() != actual.shape()) return actual;
  const auto mend = [](double y, double t, double mark) { return counts(mark, y, t) ? t : y; };
  return transform(actual.type(), mend, expected, actual, marks);
}

std::pair<Tensor, Tensor> Padding::blanked(const std::string& tensor, const Tensor& expected,
                                           const Tensor& actual) const {
  const Tensor marks = real(tensor, actual.shape());
  if (!marks || expected.shape() != actual.shape()) return {expected, actual};
  const auto blank = [&](const Tensor& side) {
    const auto keep = [](double x, double y, double t, double mark) {
      return counts(mark, y, t) ? x : 0;
    };
    return transform(side.type(), keep, side, expected, actual, marks);
  };
  return {blank(expected), blank(actual)};
}

Comparison Padding::compare(const Comparators& comparators, const std::string& tensor,
                            const Tensor& expected, const Tensor& actual) const {
  const auto [ours, theirs] = blanked(tensor, expected, actual);
  Comparison comparison = comparators.compare(ours, theirs);
  const Tensor marks = real(tensor, actual.shape());
  if (!marks || expected.shape() != actual.shape()) return comparison;
  int64_t blanks = 0;
  each([&](double y, double t, double mark) { blanks += counts(mark, y, t) ? 0 : 1; }, expected,
       actual, marks);
  comparison.statistics.count -= blanks;
  comparison.statistics.finite -= blanks;
  return comparison;
}

}  // namespace layerdiff
