#include "tensor/simd.h"

#include <hwy/targets.h>

#include <array>
#include <cstdlib>

namespace layerdiff {
namespace {

InstructionSet choose(InstructionSet widest) {
  // Highway's targets are bits, and a wider one of x86 has a lower bit.
  int64_t too_wide = 0;
  if (widest == InstructionSet::avx2) too_wide = HWY_AVX2 - 1;
  if (widest == InstructionSet::portable) too_wide = HWY_AVX2 | (HWY_AVX2 - 1);
  hwy::DisableTargets(too_wide);
  const int64_t supported = hwy::SupportedTargets();
  hwy::GetChosenTarget().Update(supported);
  if ((supported & HWY_AVX3) != 0) return InstructionSet::avx512;
  return (supported & HWY_AVX2) != 0 ? InstructionSet::avx2 : InstructionSet::portable;
}

InstructionSet& chosen() {
  static InstructionSet set =
      choose(std::getenv("LAYERDIFF_PORTABLE") != nullptr ? InstructionSet::portable
                                                          : InstructionSet::avx512);
  return set;
}

}  // namespace

InstructionSet instruction_set() { return chosen(); }

const char* name_of(InstructionSet set) {
  return std::array{"portable", "avx2", "avx512"}.at(static_cast<size_t>(set));
}

void limit_instruction_set(InstructionSet widest) { chosen() = choose(widest); }

}  // namespace layerdiff
