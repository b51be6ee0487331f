// The engine of elementwise operators: broadcasting, and the allowance.
//
// An input's allowance a reaches the result as the larger of |f(x + a) - f(x)| and
// |f(x - a) - f(x)|. That needs no derivative and stays right at poles, kinks and jumps. The
// inputs' shares and the operator's own rounding then add in quadrature.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <type_traits>
#include <utility>

#include "ops/registry.h"
#include "tensor/blocks.h"

namespace layerdiff {

/// How accurate a correct kernel is. Sizes are in units of the format's roundoff u.
struct Accuracy {
  enum class Kind : uint8_t { smooth, kinked, jumps };
  Kind kind = Kind::smooth;
  double relative = 0;  ///< Times |y|.
  double absolute = 0;
  double of_input = 0;  ///< Times |x|.
  /// Correctly rounded, so without error if the inputs have none and the format holds the result.
  bool exact_if_possible = false;
};

inline constexpr Accuracy kRounded{.relative = 1, .exact_if_possible = true};
inline constexpr Accuracy kReciprocal{.relative = 2};
inline constexpr Accuracy kTranscendental{.relative = 4};
/// Fast approximations of bounded functions are accurate only against 1, not against the result.
inline constexpr Accuracy kApproximated{.relative = 4, .absolute = 4};
inline constexpr Accuracy kSelects{.kind = Accuracy::Kind::kinked};
inline constexpr Accuracy kJumps{.kind = Accuracy::Kind::jumps};

inline double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

template <class T>
using BlockFunction = std::function<void(const T* const* x, T* y, int64_t count)>;

struct Kernel {
  BlockFunction<double> real;
  BlockFunction<int64_t> integer;     ///< Empty if integers go through `real`.
  BlockFunction<int64_t> unsigned64;  ///< The same bits, read as uint64.
  BlockFunction<float> single;        ///< The same values as `real`, rounded. It may be empty.
};

/// Takes up to three inputs. The result has the first one's type unless `type` is given.
Value apply(const Arithmetic& arithmetic, const Values& inputs, const Kernel& kernel,
            const Accuracy& accuracy, std::optional<DType> type = {});

template <class T, size_t... kIndex, class Function>
BlockFunction<T> over_reals(Function f, std::index_sequence<kIndex...> /*indices*/) {
  return [f](const T* const* x, T* y, int64_t count) { map_run(f, count, y, x[kIndex]...); };
}

/// They are passed as __int128, in which nothing overflows, and the result wraps to their type.
template <class As, size_t... kIndex, class Function>
BlockFunction<int64_t> over_integers(Function f, std::index_sequence<kIndex...> /*indices*/) {
  return [f](const int64_t* const* x, int64_t* y, int64_t count) {
    for (int64_t i = 0; i < count; ++i)
      y[i] = static_cast<int64_t>(f(__int128{static_cast<As>(x[kIndex][i])}...));
  };
}

/// A kernel of `kArity` doubles.
template <size_t kArity, class Function>
Kernel real_kernel(Function f) {
  return {over_reals<double>(f, std::make_index_sequence<kArity>())};
}

/// A kernel that is exact on integers too. These are so cheap that converting would take longer, so
/// they also read float32 where it lies.
template <size_t kArity, class Function>
Kernel numeric_kernel(Function f) {
  constexpr auto kIndices = std::make_index_sequence<kArity>();
  return {over_reals<double>(f, kIndices), over_integers<int64_t>(f, kIndices),
          over_integers<uint64_t>(f, kIndices), over_reals<float>(f, kIndices)};
}

/// An operator that applies a kernel to exactly `arity` inputs.
Operator elementwise(size_t arity, Kernel kernel, Accuracy accuracy,
                     std::optional<DType> type = {});

template <class Function>
Operator unary(Accuracy accuracy, Function f) {
  return elementwise(1, real_kernel<1>(f), accuracy);
}

}  // namespace layerdiff
