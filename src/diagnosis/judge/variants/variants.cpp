#include "diagnosis/judge/variants/variants.h"

namespace layerdiff {

const Variants& all_variants() {
  static const Variants kAll = [] {
    Variants all;
    for (const auto family : {reading_variants, fixed_point_variants, float_kernel_variants,
                              running_sum_variants, weight_only_variants, range_variants}) {
      for (const Variant& variant : family()) all.push_back(variant);
    }
    return all;
  }();
  return kAll;
}

}  // namespace layerdiff
