// What a hypothesis is written against: one node of a blamed layer.
#pragma once

#include <functional>
#include <string>

#include "diagnosis/causes/causes.h"
#include "ops/registry.h"

namespace layerdiff {

class Experiment;

class Site {
 public:
  /// The node's result, as a faulty kernel would compute it. It may throw, or have the wrong
  /// shape; then the hypothesis is simply false.
  using Guess = std::function<Value(const Call&)>;
  using Family = std::function<Value(const Call&, double parameter)>;

  Site(Experiment& experiment, size_t id) : experiment_(experiment), id_(id) {}

  [[nodiscard]] const Suspect& suspect() const;
  [[nodiscard]] const Node& node() const;
  [[nodiscard]] const Values& inputs() const;
  /// By the reference. Of several, the one that the layer uses.
  [[nodiscard]] const Value& result() const;
  [[nodiscard]] bool is(std::initializer_list<std::string_view> ops) const;
  /// Whether the node's result is the tapped tensor itself.
  [[nodiscard]] bool is_last() const;
  /// Whether input `i` is given, and depends on no input of the graph.
  [[nodiscard]] bool is_constant(size_t i) const;
  /// The operands of the node that makes input `i`, if that is a DequantizeLinear in this layer.
  [[nodiscard]] const Values* codes_of(size_t i) const;

  void test(const std::string& id, const std::string& text, const Guess& guess);
  void test(Cause cause, const Guess& guess);
  /// The same in all of the layer's nodes of this operator at once, if it has several.
  void test_with_its_like(Cause cause, const Guess& guess);
  /// Finds the best parameter by least squares, from `start` with a first `step`, and tests that.
  void fit(const std::string& id, const std::function<std::string(double)>& describe, double start,
           double step, const Family& family);

  /// The node with other operands or attributes.
  [[nodiscard]] Value run(const Call& c, const Values& operands,
                          const Attributes& changes = {}) const;
  /// The node with one other operand.
  [[nodiscard]] Value run_with(const Call& c, size_t i, const Value& operand) const;

 private:
  Experiment& experiment_;
  size_t id_;
};

// The hypotheses, one family a file.
void suspect_activations(Site& site);
void suspect_arrangement(Site& site);
void suspect_constants(Site& site);
void suspect_geometry(Site& site);
void suspect_ignored(Site& site);
void suspect_integer_width(Site& site);
void suspect_integers(Site& site);
void suspect_narrow_arithmetic(Site& site);
void suspect_non_finite(Site& site);
void suspect_operands(Site& site);
void suspect_pair_sums(Site& site);
void suspect_resize(Site& site);
/// These have a free parameter, and are tried only if none of the others holds.
void suspect_fitted(Site& site);

}  // namespace layerdiff
