// Padding is not data: what a model computes at a masked token is read by nobody.
#pragma once

#include <string>
#include <utility>

#include "comparators/comparator.h"
#include "runtime/interpreter.h"

namespace layerdiff {

/// The input that marks real tokens with 1 and padding with 0, and not a decoder's if there are
/// two. Absent if there is none.
Tensor attention_mask(const TensorMap& inputs);

/// Which elements of a graph's tensors belong to the padding of one sample.
///
/// Shapes cannot tell, since 128 may count tokens or features. So the reference is run again with
/// other tokens under the mask. An axis counts tokens if the tensor changes at its masked positions
/// and nowhere else. A tensor that the padding leaks into has none.
///
/// A NaN or an Inf of the target's own counts even there, since a product with the mask keeps it.
class Padding {
 public:
  Padding() = default;
  Padding(const Interpreter& interpreter, const Graph& graph, const TensorMap& inputs);

  [[nodiscard]] bool empty() const { return real_.empty(); }
  /// 1 at real elements and 0 at padding. Absent if the tensor has no padding, or another shape.
  [[nodiscard]] Tensor real(const std::string& tensor, const Shape& shape) const;
  /// `actual`, but right on the padding.
  [[nodiscard]] Tensor mended(const std::string& tensor, const Tensor& expected,
                              const Tensor& actual) const;
  /// Both, with zeros on the padding.
  [[nodiscard]] std::pair<Tensor, Tensor> blanked(const std::string& tensor, const Tensor& expected,
                                                  const Tensor& actual) const;
  /// Over the real elements.
  [[nodiscard]] Comparison compare(const Comparators& comparators, const std::string& tensor,
                                   const Tensor& expected, const Tensor& actual) const;

 private:
  struct Real {
    Shape shape;   ///< Of the tensor.
    Tensor marks;  ///< It broadcasts to that.
  };

  std::map<std::string, Real> real_;
};

}  // namespace layerdiff
