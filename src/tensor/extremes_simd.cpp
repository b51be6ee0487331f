#include "tensor/extremes_simd.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tensor/extremes_simd.cpp"
#include <hwy/foreach_target.h>  // It includes this file again for each instruction set.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace layerdiff::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
Extremes scan(std::span<const T> values) {
  const hn::ScalableTag<T> d;
  const size_t width = hn::Lanes(d);
  auto largest = hn::Zero(d);
  auto broken = hn::Zero(d);
  size_t i = 0;
  for (; i + width <= values.size(); i += width) {
    const auto size = hn::Abs(hn::LoadU(d, &values[i]));
    const auto finite = hn::IsFinite(size);
    largest = hn::Max(largest, hn::IfThenElseZero(finite, size));
    broken = hn::Or(broken, hn::IfThenZeroElse(finite, hn::Set(d, 1)));
  }
  Extremes found{hn::GetLane(hn::MaxOfLanes(d, largest)),
                 hn::AllTrue(d, hn::Eq(broken, hn::Zero(d)))};
  for (const double x : values.subspan(i)) {
    found.all_finite &= std::isfinite(x);
    if (std::isfinite(x)) found.largest_finite = std::max(found.largest_finite, std::abs(x));
  }
  return found;
}

Extremes scan_floats(std::span<const float> values) { return scan(values); }
Extremes scan_doubles(std::span<const double> values) { return scan(values); }
const char* target_name() { return hwy::TargetName(HWY_TARGET); }

}  // namespace
}  // namespace layerdiff::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace layerdiff {

HWY_EXPORT(scan_floats);
HWY_EXPORT(scan_doubles);
HWY_EXPORT(target_name);

Extremes extremes_of(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(scan_floats)(values);
}
Extremes extremes_of(std::span<const double> values) {
  return HWY_DYNAMIC_DISPATCH(scan_doubles)(values);
}

const char* highway_target() { return HWY_DYNAMIC_DISPATCH(target_name)(); }

}  // namespace layerdiff
#endif
