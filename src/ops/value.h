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

}  // namespace layerdiff
