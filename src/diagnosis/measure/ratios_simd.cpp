#include "diagnosis/measure/ratios_simd.h"

#include "tensor/lanes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "diagnosis/measure/ratios_simd.cpp"
#include <hwy/foreach_target.h>  // It includes this file again for each instruction set.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace layerdiff::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// A narrow vector takes the lanes in several passes.
RatioSums sum_block(const Rounding& rounding, const Block<>& expected, const Block<>& allowances,
                    const Block<>& actual, size_t count, Block<>& ratios) {
  const hn::CappedTag<double, kSumLanes> d;
  const auto zero = hn::Zero(d);
  const auto unit = hn::Set(d, rounding.unit);
  const auto smallest_normal = hn::Set(d, rounding.smallest_normal);
  const auto underflow = hn::Set(d, rounding.underflow);
  struct {
    Lanes signal, allowed, allowances, counted, squares, peak, largest;
  } all{};
  for (size_t lane = 0; lane < kSumLanes; lane += hn::Lanes(d)) {
    auto signal = zero;
    auto all_allowed = zero;
    auto all_a = zero;
    auto counted = zero;
    auto squares = zero;
    auto peak = zero;
    auto largest = zero;
    for (size_t i = lane; i < count; i += kSumLanes) {
      const auto y = hn::LoadU(d, &expected[i]);
      const auto a = hn::LoadU(d, &allowances[i]);
      const auto size = hn::Abs(y);
      const auto least = unit * size + hn::IfThenElseZero(size < smallest_normal, underflow);
      // Not Max, whose result for a NaN differs between CPUs.
      const auto allowed = hn::IfThenElse(a > least, a, least);
      const auto ratio = hn::Abs(hn::LoadU(d, &actual[i]) - y) / allowed;
      hn::StoreU(ratio, d, &ratios[i]);
      signal += y * y;
      all_allowed += hn::IfThenElseZero(hn::FirstN(d, count - i), allowed * allowed);
      all_a += a;
      const auto could_be_wrong = hn::Or(ratio + size > zero, a > underflow + underflow);
      counted += hn::IfThenElseZero(could_be_wrong, hn::Set(d, 1));
      squares += ratio * ratio;
      peak = hn::Max(peak, ratio);
      largest = hn::Max(largest, size);
    }
    hn::StoreU(signal, d, &all.signal[lane]);
    hn::StoreU(all_allowed, d, &all.allowed[lane]);
    hn::StoreU(all_a, d, &all.allowances[lane]);
    hn::StoreU(counted, d, &all.counted[lane]);
    hn::StoreU(squares, d, &all.squares[lane]);
    hn::StoreU(peak, d, &all.peak[lane]);
    hn::StoreU(largest, d, &all.largest[lane]);
  }
  return {sum_of(all.signal),  sum_of(all.allowed),  sum_of(all.allowances), sum_of(all.counted),
          sum_of(all.squares), largest_of(all.peak), largest_of(all.largest)};
}

}  // namespace
}  // namespace layerdiff::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace layerdiff {

HWY_EXPORT(sum_block);

RatioSums sum_ratios(const Rounding& rounding, const Block<>& expected, const Block<>& allowances,
                     const Block<>& actual, size_t count, Block<>& ratios) {
  return HWY_DYNAMIC_DISPATCH(sum_block)(rounding, expected, allowances, actual, count, ratios);
}

}  // namespace layerdiff
#endif
