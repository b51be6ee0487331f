// Which vector instructions the loops over elements use. Highway asks the CPU.
//
// A loop that adds elements up is written with Highway, in kSumLanes running sums whatever the
// width of a vector. A loop that treats each element by itself is plain C++ under `vectorised`.
// Nothing is fused or reordered, so both give the same bits on every CPU.
#pragma once

#include <cstddef>
#include <cstdint>

namespace layerdiff {

/// `portable` is what every CPU of the architecture has: SSE2, or NEON.
enum class InstructionSet : uint8_t { portable, avx2, avx512 };

inline constexpr size_t kSumLanes = 8;

/// The widest that the CPU has, unless LAYERDIFF_PORTABLE is set.
InstructionSet instruction_set();
const char* name_of(InstructionSet set);
/// From now on, uses none that is wider than `widest`. No other thread may be computing.
void limit_instruction_set(InstructionSet widest);

#ifdef __x86_64__
// Each gets a copy of the loop, so that the compiler knows that no store changes what it captured.
template <class Loop>
[[gnu::target("avx2,fma"), gnu::flatten]] void run_with_avx2(const Loop loop) {
  loop();
}
template <class Loop>
[[gnu::target("avx512f,avx512vl,avx512dq,avx512bw"), gnu::flatten]] void run_with_avx512(
    const Loop loop) {
  loop();
}
#endif

/// Calls `loop`, which is compiled once for each instruction set. It should capture by value.
template <class Loop>
void vectorised(const Loop& loop) {
#ifdef __x86_64__
  const InstructionSet set = instruction_set();
  if (set == InstructionSet::avx512) return run_with_avx512(loop);
  if (set == InstructionSet::avx2) return run_with_avx2(loop);
#endif
  loop();
}

}  // namespace layerdiff
