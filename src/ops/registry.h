#pragma once

#include <functional>
#include <map>
#include <string>

#include "graph/graph.h"
#include "ops/number_rules.h"

namespace layerdiff {

/// One use of an operator.
struct Call {
  const Node& node;
  const Values& inputs;
  const Arithmetic& arithmetic;

  [[nodiscard]] bool has(size_t i) const { return i < inputs.size() && inputs[i]; }
  /// A required input.
  [[nodiscard]] const Value& operator[](size_t i) const;
  /// An optional input, absent if omitted.
  [[nodiscard]] Value optional(size_t i) const { return has(i) ? inputs[i] : Value(); }

  [[nodiscard]] int64_t integer(const std::string& key, int64_t fallback) const;
  [[nodiscard]] double real(const std::string& key, double fallback) const;
  [[nodiscard]] std::string word(const std::string& key, const std::string& fallback) const;
  /// A list that older opsets give as an attribute and newer ones as input `i`. Empty if neither.
  [[nodiscard]] Ints list(const std::string& key, size_t i) const;

  /// Applies another standard operator, in its newest form. Operators that are written this way get
  /// their allowance from their parts.
  [[nodiscard]] Value op(const std::string& name, const Values& operands,
                         Attributes attributes = {}) const;
  /// A scalar with the type of `like`.
  [[nodiscard]] Value constant(double x, const Value& like) const;
  [[nodiscard]] Value constant(const Ints& values) const;
};

using Operator = std::function<Values(const Call&)>;

/// By type, or by "domain.type" outside the standard domain.
using Registry = std::map<std::string, Operator>;

const Registry& operators();
/// Null if the reference has no operator for this node.
const Operator* find_operator(const Node& node);

// The families, one file each.
void add_activations(Registry& ops);
void add_arithmetic(Registry& ops);
void add_attention(Registry& ops);
void add_bits(Registry& ops);
void add_convolutions(Registry& ops);
void add_creation(Registry& ops);
void add_einsum(Registry& ops);
void add_fused(Registry& ops);
void add_indexing(Registry& ops);
void add_integer_kernels(Registry& ops);
void add_logic(Registry& ops);
void add_matrices(Registry& ops);
void add_normalisations(Registry& ops);
void add_pooling(Registry& ops);
void add_quantisers(Registry& ops);
void add_recurrent(Registry& ops);
void add_reductions(Registry& ops);
void add_reshaping(Registry& ops);
void add_resize(Registry& ops);
void add_sampling(Registry& ops);
void add_scattering(Registry& ops);
void add_searching(Registry& ops);
void add_selection(Registry& ops);
void add_sequences(Registry& ops);
void add_signals(Registry& ops);

}  // namespace layerdiff
