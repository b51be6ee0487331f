// Einsum, as a chain of batched matrix products.

#include <algorithm>

#include "ops/movement.h"
#include "ops/registry.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

/// The labels are letters, or small numbers for the axes of an ellipsis, counted from its end.
struct Term {
  Value value;
  std::string labels;

  [[nodiscard]] bool has(char label) const { return labels.find(label) != std::string::npos; }
  [[nodiscard]] Shape extents(const std::string& some) const {
    Shape shape;
    for (const char label : some)
      shape.push_back(value.dim(static_cast<int64_t>(labels.find(label))));
    return shape;
  }
  [[nodiscard]] Value ordered(const std::string& order) const {
    Ints axes;
    for (const char label : order) axes.push_back(static_cast<int64_t>(labels.find(label)));
    return transposed(value, axes);
  }
};

std::string spelt_out(std::string labels, int64_t ellipsis) {
  const size_t at = labels.find("...");
  if (at == std::string::npos) return labels;
  constexpr int64_t kMostAxes = 32;  // As in NumPy 1.
  require(ellipsis >= 0 && ellipsis < kMostAxes, "the equation does not fit the operands");
  std::string axes;
  for (int64_t i = ellipsis; i > 0; --i) axes += static_cast<char>(i);
  return labels.replace(at, 3, axes);
}

/// A label that repeats takes the diagonal.
Term term_of(const Value& x, const std::string& labels) {
  require(std::ssize(labels) == x.rank(), "the equation does not fit an operand of shape ",
          show(x.shape()));
  Term term;
  Shape shape;
  Ints strides;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (!term.has(labels[axis])) {
      term.labels += labels[axis];
      shape.push_back(x.dim(axis));
      strides.push_back(0);
    }
    const size_t at = term.labels.find(labels[axis]);
    require(shape[at] == x.dim(axis), "a repeated label has two sizes");
    strides[at] += strides_of(x.shape())[axis];
  }
  term.value = term.labels == labels
                   ? x
                   : moved(x, [&](const Tensor& t) { return strided(t, shape, strides); });
  return term;
}

Term summed_to(const Call& c, const Term& term, const std::string& kept) {
  Term result{term.value, ""};
  Ints axes;
  for (int64_t axis = 0; axis < std::ssize(term.labels); ++axis) {
    if (kept.find(term.labels[axis]) == std::string::npos) {
      axes.push_back(axis);
    } else {
      result.labels += term.labels[axis];
    }
  }
  if (!axes.empty())
    result.value = c.op("ReduceSum", {term.value, c.constant(axes)}, {{"keepdims", int64_t{0}}});
  return result;
}

Term contracted(const Call& c, Term a, Term b, const std::string& kept) {
  a = summed_to(c, a, kept + b.labels);
  b = summed_to(c, b, kept + a.labels);
  std::string batch;
  std::string inner;
  std::string rows;
  std::string columns;
  for (const char label : a.labels)
    (!b.has(label) ? rows : (kept.find(label) != std::string::npos ? batch : inner)) += label;
  for (const char label : b.labels) columns += a.has(label) ? "" : std::string(1, label);
  const Shape common = broadcast(a.extents(batch + inner), b.extents(batch + inner));
  const int64_t batches = count_of(common, 0, std::ssize(batch));
  const int64_t depth = count_of(common, std::ssize(batch), std::ssize(common));
  const auto matrices = [&](const Term& term, const std::string& own) {
    Shape shape = common;
    const Shape extents = term.extents(own);
    shape.insert(shape.end(), extents.begin(), extents.end());
    const Value full = moved(term.ordered(batch + inner + own),
                             [&](const Tensor& t) { return expanded(t, shape); });
    return reshaped(full, {batches, depth, count_of(extents)});
  };
  Shape shape(common.begin(), common.begin() + std::ssize(batch));
  for (const Shape& part : {a.extents(rows), b.extents(columns)})
    shape.insert(shape.end(), part.begin(), part.end());
  const Value y = c.op("MatMul", {transposed(matrices(a, rows), {0, 2, 1}), matrices(b, columns)});
  return {reshaped(y, shape), batch + rows + columns};
}

Values einsum(const Call& c) {
  std::string equation = c.node.get<std::string>("equation");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  std::string rest = equation.substr(0, arrow) + ",";
  require(std::ranges::count(rest, ',') == std::ssize(c.inputs),
          "the equation does not have one term for each operand");
  std::vector<Term> terms;
  std::string all;
  int64_t ellipsis = 0;
  for (size_t i = 0; i < c.inputs.size(); ++i) {
    const std::string written = rest.substr(0, rest.find(','));
    rest.erase(0, written.size() + 1);
    const int64_t hidden = c[i].rank() + 3 - std::ssize(written);
    if (written.find("...") != std::string::npos) ellipsis = std::max(ellipsis, hidden);
    terms.push_back(term_of(c[i], spelt_out(written, hidden)));
    all += written;
  }
  std::string once = all;
  std::erase_if(once,
                [&](char label) { return label == '.' || std::ranges::count(all, label) > 1; });
  std::ranges::sort(once);
  const std::string result =
      spelt_out(arrow == std::string::npos ? "..." + once : equation.substr(arrow + 2), ellipsis);

  Term product = terms.front();
  for (size_t i = 1; i < terms.size(); ++i) {
    std::string kept = result;
    for (size_t later = i + 1; later < terms.size(); ++later) kept += terms[later].labels;
    product = contracted(c, product, terms[i], kept);
  }
  return {summed_to(c, product, result).ordered(result)};
}

}  // namespace

void add_einsum(Registry& ops) { ops["Einsum"] = einsum; }

}  // namespace layerdiff
