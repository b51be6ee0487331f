#include "ops/number_rules.h"

#include <cmath>

#include "tensor/blocks.h"

namespace layerdiff {

const Format& Formats::of(DType declared) const {
  const Format& own = format_of(is_float(declared) ? declared : DType::float32);
  return storage != nullptr && storage->unit > own.unit ? *storage : own;
}

const Format& Formats::of_sums(DType declared) const {
  const DType held = of(declared).type;
  if (held == DType::float64 || held == DType::float32) return format_of(held);
  return accumulator != nullptr ? *accumulator : format_of(DType::float32);
}

Arithmetic Arithmetic::untracked() const {
  Arithmetic result = *this;
  result.track = false;
  return result;
}

DType Arithmetic::working_type(DType declared) const {
  if (!is_float(declared)) return declared;
  return wide || declared == DType::float64 ? DType::float64 : DType::float32;
}

Rounding Arithmetic::rounding(DType declared) const {
  const Format& held = formats.of(declared);
  // Subnormals as small as those of fp32 are flushed too often, and too harmlessly, to be worth a
  // variant.
  const bool negligible = held.smallest_normal <= format_of(DType::float32).smallest_normal;
  const bool flushes = tolerances.flushed_subnormals || negligible;
  return {held.unit, held.smallest_normal, flushes ? held.smallest_normal : held.underflow()};
}

Value Arithmetic::exact(const Tensor& tensor) const { return exact(tensor, tensor.type()); }

Value Arithmetic::exact(const Tensor& tensor, DType declared) const {
  Value value;
  value.data = aligned(tensor).as(working_type(declared));
  value.type = declared;
  value.reach = 0;
  return value;
}

Value Arithmetic::stored(const Tensor& tensor, DType declared) const {
  Value value = exact(tensor, declared);
  if (!is_float(declared)) return value;
  const Format held = formats.of(declared);
  const bool flushes = tolerances.flushed_subnormals || emulation.flush_to_zero;
  if (held.type == tensor.type() && !(flushes && held.type == DType::float16)) return value;
  if (emulation.constant_limit < kInfinity && bits_of(held.type) == 16) {
    const double limit = held.type == DType::float16 ? emulation.constant_limit : held.largest;
    const auto clamp = [=](double x) {
      return std::abs(x) < kInfinity ? std::clamp(x, -limit, limit) : x;
    };
    value.data = transform(value.data.type(), clamp, value.data);
  }
  if (track) {
    const Rounding error_of = rounding(declared);
    const double flushed = tolerances.flushed_subnormals ? held.smallest_normal : 0;
    const auto error = [=](double x) {
      const double size = std::abs(x);
      const double most = size > 0 ? error_of(x) : 0;
      return held.round(x) == x ? (size < flushed ? most : 0) : most;
    };
    value.allowance = transform(value.data.type(), error, value.data);
    value.reach = 1;
  }
  return emulation.round_nodes ? rounded(value) : value;
}

Value Arithmetic::tapped(const Tensor& tensor, DType declared) const {
  Value value = exact(tensor, declared);
  if (!track || !is_float(declared) || bits_of(declared) == 8) return value;
  // In fp32 the consumer did read these very bits. The term stays, as the slack of a backward
  // stable kernel, but it cannot carry a value across a jump.
  const Rounding error_of = rounding(declared);
  value.reach = bits_of(formats.of(declared).type) < 32 ? 1 : 0;
  const double at_zero = value.reach * error_of(0);
  const auto error = [=](double x) {
    const double size = x == 0 ? at_zero : error_of(x);
    return size < kInfinity ? size : 0;
  };
  value.allowance = transform(value.data.type(), error, value.data);
  return value;
}

Value Arithmetic::rounded(Value value) const {
  if (!value || !is_float(value.type)) return value;
  const Format held = formats.of(value.type);
  if (held.type == value.data.type()) return value;
  const double limit = emulation.saturate ? held.largest : kInfinity;
  const double flushed = emulation.flush_to_zero ? held.smallest_normal : 0;
  const auto round = [=](double x) {
    const double kept = std::abs(x) < kInfinity ? std::clamp(x, -limit, limit) : x;
    return std::abs(x) < flushed ? 0 : held.round(kept);
  };
  if (value.allowance) {
    const auto capped = [=](double x, double a) {
      return std::abs(x) > 2 * held.largest ? std::min(a, held.unit * held.largest) : a;
    };
    value.allowance = transform(value.allowance.type(), capped, value.data, value.allowance);
  }
  value.data = transform(value.data.type(), round, value.data);
  return value;
}

}  // namespace layerdiff
