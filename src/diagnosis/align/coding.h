#pragma once

#include <string>
#include <vector>

#include "diagnosis/measure/detail.h"
#include "graph/graph.h"
#include "ops/number_rules.h"

namespace layerdiff {

/// Converts between a target tensor's codes and the real numbers that they stand for. It also
/// brings channels into blocks and out of them, if the target holds them so.
class Coding {
 public:
  Coding(const Graph& target, const std::string& tensor);

  /// False for a tensor that holds real numbers already.
  explicit operator bool() const { return !parameters_.empty(); }
  [[nodiscard]] Value real(const Value& codes, const Arithmetic& arithmetic) const;
  /// The same for a tap, which carries no error.
  [[nodiscard]] Tensor real_numbers(const Tensor& tap) const;
  [[nodiscard]] Value codes(const Value& real, const Arithmetic& arithmetic) const;
  /// `values` are real numbers before the quantiser, or its codes.
  [[nodiscard]] Detail::Encoding summary(const Tensor& values) const;

 private:
  [[nodiscard]] Value apply(const char* op, const Value& x, const Arithmetic& arithmetic) const;

  bool blocked_;
  Attributes attributes_;
  std::vector<Tensor> parameters_;
};

}  // namespace layerdiff
