// Moving data adds no error: the allowance moves with its element.
#pragma once

#include <functional>

#include "ops/number_rules.h"

namespace layerdiff {

Value moved(const Value& x, const std::function<Tensor(const Tensor&)>& move);
Value moved(const Values& xs, const std::function<Tensor(const std::vector<Tensor>&)>& move);

Value reshaped(const Value& x, const Shape& shape);
Value transposed(const Value& x, const Ints& order);
/// Elements [begin, end) of one axis.
Value sliced(const Value& x, int64_t axis, int64_t begin, int64_t end);
/// A vector shaped to broadcast along `axis` of a tensor of `rank`. A scalar stays one.
Value along_axis(const Value& x, int64_t axis, int64_t rank);

/// Equal shapes, joined along a new axis.
Value stacked(const Values& xs, int64_t axis);
Value sequence_of(Values items);

/// Whether the target could have had other integers here.
bool is_uncertain(const Value& integers);
/// `x` with no limit on its error.
Value unbounded(Value x);
/// `x` taken as exact.
Value trusted(Value x);

}  // namespace layerdiff
