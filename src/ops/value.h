// What operators compute with: a tensor, and how far a correct target may be from it.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "tensor/format.h"
#include "tensor/tensor.h"

namespace layerdiff {

/// No element of a correct result is further off than this many allowances.
inline constexpr double kElementLimit = 8;

/// The allowance, in steps, of a code that could have been rounded the other way. Most such codes
/// are not, so it is less than 1; each further step within reach adds 1 / kElementLimit.
inline constexpr double kFlip = 0.6;

struct Choice;

struct Value {
  /// Floats are held in the working precision, whatever the graph declares.
  Tensor data;
  DType type = DType::float32;  ///< As declared.
  /// The size, per element, of the error that rounding may have caused. Absent where it is zero
  /// throughout, or not tracked.
  Tensor allowance;
  /// How many allowances the error can reach, which matters next to a jump or a kink: the limit
  /// for a sum of errors, 1 for a single rounding, 0 for a value that the target surely read as is.
  double reach = kElementLimit;
  /// The distance between neighbouring values, if a quantiser produced them.
  Tensor step;
  /// Set if the elements are indices that were chosen by comparing values.
  std::shared_ptr<const Choice> choice;

  /// Set for a sequence, whose `data` is then an empty stand-in.
  std::shared_ptr<const std::vector<Value>> items;

  explicit operator bool() const { return static_cast<bool>(data); }
  [[nodiscard]] const Shape& shape() const { return data.shape(); }
  [[nodiscard]] int64_t rank() const { return data.rank(); }
  [[nodiscard]] int64_t dim(int64_t axis) const { return data.dim(axis); }
};

using Values = std::vector<Value>;

/// Near ties make several answers of ArgMax or TopK right, so they are judged by what they pick.
struct Choice {
  Value among;
  int64_t axis = 0;
};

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

/// How the reference computes, and what it assumes of the target.
struct Arithmetic {
  bool wide = false;   ///< Work in float64 rather than float32.
  bool track = false;  ///< Compute allowances.

  /// The target's float tensors are no finer than this. Null: as the graph declares them.
  const Format* storage = nullptr;
  /// Its running sums are no finer than this. Null: fp32, or fp64 for fp64 tensors.
  const Format* accumulator = nullptr;

  // Legitimate kernels that round more than the plain ones.
  bool flush_to_zero = false;
  bool coherent_sums = false;  ///< Rounding errors of a dot product may share one sign.
  bool winograd = false;
  bool one_pass_variance = false;
  Requantisation requantisation;

  // Emulation: round as the target would, instead of allowing for it.
  bool round_nodes = false;           ///< Constants, inputs and each node's results.
  bool round_steps = false;           ///< Also each step inside a kernel.
  bool round_sums = false;            ///< Also each addition in a sum, in the accumulator's format.
  bool saturate = false;              ///< An overflow gives the largest finite value.
  double constant_limit = kInfinity;  ///< What replaces a constant too large for the format.
  Quantisers quantisers = Quantisers::real;

  [[nodiscard]] DType working_type(DType declared) const;
  /// The format in which the target holds a float tensor that the graph declares as `declared`.
  [[nodiscard]] const Format& format(DType declared) const;
  [[nodiscard]] const Format& sum_format(DType declared) const;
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
