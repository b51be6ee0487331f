// How the reference computes: in which formats, allowing for what, and imitating what.
#pragma once

#include <cstdint>

#include "ops/value.h"

namespace layerdiff {

/// What a quantiser does to an activation.
enum class Quantisers : uint8_t {
  real,
  clip_only,          ///< Does not round.
  clip_at_zero_only,  ///< Does not round, and clips only where that stands for a dropped Relu.
  bypassed,
};

/// How far a fixed-point kernel may land from the exact quotient of a quantiser.
struct Requantisation {
  double steps = 0;  ///< At most.
  double unit = 0;   ///< Typically, relative to the code, if that has 16 bits.
};

/// The largest error of holding a number in a format.
struct Rounding {
  double unit = 0;
  double smallest_normal = 0;
  double underflow = 0;  ///< The error below `smallest_normal`.

  [[nodiscard]] double floor(double x) const {
    return std::abs(x) < smallest_normal ? underflow : 0;
  }
  [[nodiscard]] double operator()(double x) const { return unit * std::abs(x) + floor(x); }
};

/// The number formats that the target works in.
struct Formats {
  /// Its float tensors are no finer than this. Null: as the graph declares them.
  const Format* storage = nullptr;
  /// Its running sums are no finer than this. Null: fp32, or fp64 for fp64 tensors.
  const Format* accumulator = nullptr;

  /// The format in which it holds a float tensor that the graph declares as `declared`.
  [[nodiscard]] const Format& of(DType declared) const;
  [[nodiscard]] const Format& of_sums(DType declared) const;
};

/// Ways in which a correct kernel may round more than the plain one. They widen allowances, and
/// change no value.
struct Tolerances {
  bool flushed_subnormals = false;
  bool coherent_sums = false;  ///< Rounding errors of a dot product may share one sign.
  bool winograd = false;
  bool one_pass_variance = false;
  Requantisation requantisation;
};

/// Rounding as the target would, instead of allowing for it. These change values.
struct Emulation {
  bool round_nodes = false;           ///< Constants, inputs and each node's results.
  bool round_steps = false;           ///< Also each step inside a kernel.
  bool round_sums = false;            ///< Also each addition in a sum, in the accumulator's format.
  bool saturate = false;              ///< An overflow gives the largest finite value.
  bool flush_to_zero = false;         ///< A subnormal becomes zero.
  double constant_limit = kInfinity;  ///< What replaces a constant too large for the format.
  Quantisers quantisers = Quantisers::real;
};

/// The rules of one computation, which every operator is given.
struct Arithmetic {
  bool wide = false;   ///< Work in float64 rather than float32.
  bool track = false;  ///< Compute allowances.
  Formats formats;
  Tolerances tolerances;
  Emulation emulation;

  [[nodiscard]] Arithmetic untracked() const;
  [[nodiscard]] DType working_type(DType declared) const;
  [[nodiscard]] Rounding rounding(DType declared) const;

  /// A value that carries no error.
  [[nodiscard]] Value exact(const Tensor& tensor) const;
  [[nodiscard]] Value exact(const Tensor& tensor, DType declared) const;
  /// A weight or an input, which the target rounds to its format.
  [[nodiscard]] Value stored(const Tensor& tensor, DType declared) const;
  /// A tensor that the target reported. Its consumer may have read an unrounded copy.
  [[nodiscard]] Value tapped(const Tensor& tensor, DType declared) const;
  /// The value as the target's format would hold it.
  [[nodiscard]] Value rounded(Value value) const;
};

}  // namespace layerdiff
