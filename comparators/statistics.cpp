#include "comparators/statistics.h"

#include <algorithm>
#include <cmath>

#include "comparators/sums_simd.h"
#include "tensor/blocks.h"
#include "tensor/format.h"
#include "tensor/lanes.h"

namespace layerdiff {
namespace {

class Accumulator {
 public:
  Accumulator(const Tensor& reference, const Tensor& target)
      : reference_(reference),
        target_(target),
        integers_(!is_float(reference.type()) && !is_float(target.type())),
        wide_(reference.type() == DType::float64 || target.type() == DType::float64) {}

  void add_range(int64_t offset, int64_t count) {
    // Two float32 tensors are read where they lie, in longer runs.
    constexpr int64_t kRun = 2 * kBlockSize;
    const bool direct = reference_.type() == DType::float32 && target_.type() == DType::float32;
    for (; direct && count >= kRun; offset += kRun, count -= kRun)
      add(reference_.data<float>() + offset, target_.data<float>() + offset, offset, kRun);
    for_blocks_in_order(count, [&](int64_t start, int64_t n) { add_block(offset + start, n); });
  }

  void add_block(int64_t offset, int64_t count) {
    Block<> r = load(reference_, offset, count);
    Block<> t = load(target_, offset, count);
    for (int64_t i = count; i < in_whole_lanes(count); ++i) r[i] = t[i] = 0;
    add(r.data(), t.data(), offset, count);
  }

  [[nodiscard]] const Statistics& total() const { return total_; }

 private:
  template <class T>
  void add(const T* r, const T* t, int64_t offset, int64_t count) {
    const PairSums sums = sum_pairs(r, t, in_whole_lanes(count));
    total_.count += count;
    if (!trustworthy(sums)) {
      for (int64_t i = 0; i < count; ++i) add_element(offset + i, r[i], t[i]);
      return;
    }
    total_.finite += count;
    total_.different += static_cast<int64_t>(sums.different);
    total_.reference_squares += {sums.reference_squares};
    total_.target_squares += {sums.target_squares};
    total_.products += {sums.products};
    total_.error_squares += {sums.error_squares};
    total_.error_sum += {sums.error_sum};
    for (int64_t i = 0; i < count && sums.largest_error > total_.worst.error; ++i) {
      if (std::abs(double{t[i]} - r[i]) == sums.largest_error) note(offset + i, sums.largest_error);
    }
  }

  /// False if the block has a NaN or an infinity, an integer that a double would round, or squares
  /// outside a double's range.
  [[nodiscard]] bool trustworthy(const PairSums& sums) const {
    constexpr double kExactSquares = 0x1p104;  // A double holds every integer up to its root.
    const double squares = sums.reference_squares + sums.target_squares;
    if (!(squares < (integers_ ? kExactSquares : kLargestPlainSum))) return false;
    if (!wide_) return true;
    return std::min(sums.reference_squares, sums.target_squares) > kSmallestPlainSum &&
           (sums.different == 0 || sums.error_squares > kSmallestPlainSum);
  }

  static __int128 exact(const Tensor& tensor, int64_t offset) {
    int64_t value = 0;
    tensor.read(offset, {&value, 1});
    return is_unsigned(tensor.type()) ? __int128{static_cast<uint64_t>(value)} : __int128{value};
  }

  void add_element(int64_t offset, long double r, long double t) {
    if (!std::isfinite(r) || !std::isfinite(t)) {
      total_.reference_nan += std::isnan(r) ? 1 : 0;
      total_.reference_inf += std::isinf(r) ? 1 : 0;
      total_.target_nan += std::isnan(t) ? 1 : 0;
      total_.target_inf += std::isinf(t) ? 1 : 0;
      if (r == t || (std::isnan(r) && std::isnan(t))) return;
      ++total_.different;
      ++total_.broken;
      note(offset, kInfinity);
      return;
    }
    const long double error = std::abs(
        integers_ ? static_cast<long double>(exact(target_, offset) - exact(reference_, offset))
                  : t - r);
    ++total_.finite;
    total_.different += error > 0 ? 1 : 0;
    total_.reference_squares += WideSum::product(r, r);
    total_.target_squares += WideSum::product(t, t);
    total_.products += WideSum::product(r, t);
    total_.error_squares += WideSum::product(error, error);
    total_.error_sum += WideSum::product(error, 1);
    note(offset, static_cast<double>(error));
  }

  void note(int64_t offset, double error) {
    if (error <= total_.worst.error) return;
    total_.worst = {error, unravel(offset, reference_.shape()), reference_.at(offset),
                    target_.at(offset)};
  }

  const Tensor& reference_;
  const Tensor& target_;
  bool integers_;
  bool wide_;
  Statistics total_;
};

}  // namespace

void Statistics::merge(const Statistics& other) {
  count += other.count;
  finite += other.finite;
  different += other.different;
  broken += other.broken;
  reference_nan += other.reference_nan;
  reference_inf += other.reference_inf;
  target_nan += other.target_nan;
  target_inf += other.target_inf;
  shapes_differ |= other.shapes_differ;
  reference_squares += other.reference_squares;
  target_squares += other.target_squares;
  products += other.products;
  error_squares += other.error_squares;
  error_sum += other.error_sum;
  if (other.worst.error > worst.error) worst = other.worst;
}

Statistics compare(const Tensor& reference, const Tensor& target) {
  Statistics total;
  total.shapes_differ = reference.shape() != target.shape();
  if (total.shapes_differ) return total;

  constexpr int64_t kChunk = 64 * kBlockSize;
  std::vector<Statistics> chunks((reference.size() + kChunk - 1) / kChunk);
  parallel_for(std::ssize(chunks), 8 * kChunk, [&](int64_t chunk) {
    Accumulator accumulator(reference, target);
    accumulator.add_range(chunk * kChunk, std::min(kChunk, reference.size() - chunk * kChunk));
    chunks[chunk] = accumulator.total();
  });
  for (const Statistics& chunk : chunks) total.merge(chunk);
  return total;
}

}  // namespace layerdiff
