#include "comparators/sums_simd.h"

#include "tensor/lanes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "comparators/sums_simd.cpp"
#include <hwy/foreach_target.h>  // It includes this file again for each instruction set.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace layerdiff::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Doubles = hn::CappedTag<double, kSumLanes>;

hn::Vec<Doubles> read(const double* from) { return hn::LoadU(Doubles(), from); }
hn::Vec<Doubles> read(const float* from) {
  return hn::PromoteTo(Doubles(), hn::LoadU(hn::Rebind<float, Doubles>(), from));
}

/// A narrow vector takes the lanes in several passes.
template <class T>
PairSums sum(const T* reference, const T* target, size_t count) {
  size_t ahead =
      count;  // The next run is fetched while this one is summed, evenly over the passes.
  const Doubles d;
  struct {
    Lanes rr, tt, rt, ee, errors, largest, different;
  } all{};
  for (size_t lane = 0; lane < kSumLanes; lane += hn::Lanes(d)) {
    auto rr = hn::Zero(d);
    auto tt = rr;
    auto rt = rr;
    auto ee = rr;
    auto errors = rr;
    auto largest = rr;
    auto different = rr;
    for (size_t i = lane; i < count; i += kSumLanes, ahead += hn::Lanes(d)) {
      __builtin_prefetch(reference + ahead);
      __builtin_prefetch(target + ahead);
      const auto r = read(reference + i);
      const auto t = read(target + i);
      const auto error = hn::Abs(t - r);
      rr += r * r;
      tt += t * t;
      rt += r * t;
      ee += error * error;
      errors += error;
      largest = hn::Max(largest, error);
      different += hn::IfThenElseZero(error > hn::Zero(d), hn::Set(d, 1));
    }
    hn::StoreU(rr, d, &all.rr[lane]);
    hn::StoreU(tt, d, &all.tt[lane]);
    hn::StoreU(rt, d, &all.rt[lane]);
    hn::StoreU(ee, d, &all.ee[lane]);
    hn::StoreU(errors, d, &all.errors[lane]);
    hn::StoreU(largest, d, &all.largest[lane]);
    hn::StoreU(different, d, &all.different[lane]);
  }
  return {sum_of(all.rr),     sum_of(all.tt),          sum_of(all.rt),       sum_of(all.ee),
          sum_of(all.errors), largest_of(all.largest), sum_of(all.different)};
}

PairSums sum_floats(const float* reference, const float* target, size_t count) {
  return sum(reference, target, count);
}
PairSums sum_doubles(const double* reference, const double* target, size_t count) {
  return sum(reference, target, count);
}

}  // namespace
}  // namespace layerdiff::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace layerdiff {

HWY_EXPORT(sum_floats);
HWY_EXPORT(sum_doubles);

PairSums sum_pairs(const float* reference, const float* target, size_t count) {
  return HWY_DYNAMIC_DISPATCH(sum_floats)(reference, target, count);
}
PairSums sum_pairs(const double* reference, const double* target, size_t count) {
  return HWY_DYNAMIC_DISPATCH(sum_doubles)(reference, target, count);
}

}  // namespace layerdiff
#endif
