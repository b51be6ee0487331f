#include "diagnosis/measure/excess.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "comparators/statistics.h"
#include "diagnosis/measure/ratios_simd.h"
#include "ops/movement.h"
#include "runtime/interpreter.h"
#include "tensor/blocks.h"
#include "tensor/lanes.h"

namespace layerdiff {
namespace {

/// A fault of this many steps, on average, would show in a quantised tensor. It only enters the
/// stated sensitivity.
constexpr double kVisibleSteps = 1.0 / 8;
/// Dequantised values are floats, so a difference of whole steps is whole only to this much.
/// Chosen, as is the looser bound for telling one step from more.
constexpr double kNoStep = 0.01;
constexpr double kOneStepWithin = 0.05;

/// Adds up the elements' errors over their allowances.
class Tally {
 public:
  Tally(const Value& expected, const Arithmetic& arithmetic)
      : format_(arithmetic.formats.of(expected.type)),
        rounding_(is_float(expected.type) && bits_of(expected.type) > 8
                      ? arithmetic.rounding(expected.type)
                      : Rounding()) {}

  void add(double y, double a, double step, double actual) {
    const int64_t offset = count_++;
    any_allowed_ |= a > 0;
    const double least = rounding_(y);
    const double allowed = std::max(a, least);
    if (std::abs(y) <= format_.largest && allowed < kInfinity) {
      signal_ += y * y;
      sum_ += y;
      ++summed_;
      allowed_ += allowed * allowed + step * step * (kVisibleSteps * kVisibleSteps);
    }
    // Elements that cannot be wrong, such as the zeros after a Relu, would dilute the mean.
    if (actual == y || (std::isnan(y) && std::isnan(actual))) {
      counted_ += y != 0 || a > 2 * rounding_.underflow || step > 0 ? 1 : 0;
      return;
    }
    any_error_ = true;
    if (a == kInfinity) {
      ++excess_.unjudged;
    } else if (overflowed(y, allowed, actual)) {
      ++excess_.overflows;
    } else if (format_.type == DType::float16 && stops_at(2 * format_.largest, y, actual)) {
      ++excess_.overflows;
      ++excess_.beyond_fp16;
    } else if (!std::isfinite(y) || !std::isfinite(actual)) {
      excess_.mismatch = Excess::Mismatch::non_finite;
      note(offset, kInfinity);
    } else if (step > 0) {
      add_steps(offset, (actual - y) / step, a / step, kElementLimit * least / step);
    } else if (rounding_.unit == 0) {
      if (std::abs(actual - y) <= a) return;
      excess_.mismatch = Excess::Mismatch::integers;
      note(offset, kInfinity);
    } else {
      note(offset, std::abs(actual - y) / allowed);
    }
  }

  /// Adds a block of floats without steps. Returns false, and adds nothing, if it holds anything
  /// that is not finite or not within the format.
  bool add_plain(const Block<>& y, const Block<>& a, const Block<>& actual, int64_t count) {
    Block<> ratios;
    const RatioSums sums = sum_ratios(rounding_, y, a, actual, count, ratios);
    if (!(sums.largest < format_.largest && sums.allowed < kInfinity && sums.squares < kInfinity))
      return false;
    any_allowed_ |= sums.allowances > 0;
    any_error_ |= sums.peak > 0;
    signal_ += sums.signal;
    allowed_ += sums.allowed;
    counted_ += sums.counted;
    squares_ += sums.squares;
    if (sums.peak > excess_.peak) {
      excess_.peak = sums.peak;
      excess_.worst = count_ + (std::ranges::find(ratios, sums.peak) - ratios.begin());
    }
    count_ += count;
    return true;
  }

  void skip_to(int64_t offset) { count_ = offset; }

  void merge(const Tally& later) {
    if (later.excess_.peak > excess_.peak)
      std::tie(excess_.peak, excess_.worst) = std::tie(later.excess_.peak, later.excess_.worst);
    excess_.mismatch = std::max(excess_.mismatch, later.excess_.mismatch);
    for (int64_t Excess::* field :
         {&Excess::overflows, &Excess::beyond_fp16, &Excess::step_up, &Excess::step_down,
          &Excess::beyond_one_step, &Excess::unjudged})
      excess_.*field += later.excess_.*field;
    for (double Tally::* field : {&Tally::counted_, &Tally::squares_, &Tally::signal_, &Tally::sum_,
                                  &Tally::summed_, &Tally::allowed_})
      this->*field += later.*field;
    any_error_ |= later.any_error_;
    any_allowed_ |= later.any_allowed_;
  }

  [[nodiscard]] bool is_plain(const Value& expected) const {
    return rounding_.unit > 0 && !expected.step;
  }

  Excess finish() {
    // A zero point is no signal. Codes are never closer to it than to their own mean.
    if (rounding_.unit == 0 && summed_ > 1) signal_ -= sum_ * sum_ / summed_;
    excess_.norm = std::sqrt(squares_ / std::max(counted_, 1.0));
    excess_.allowance = signal_ > 0 ? std::sqrt(allowed_ / signal_) : 0;
    excess_.exact = !any_error_ && !any_allowed_;
    return excess_;
  }

 private:
  [[nodiscard]] bool overflowed(double y, double a, double actual) const {
    if (rounding_.unit == 0 || (y < 0) != (actual < 0) || std::isnan(y)) return false;
    if (std::isinf(actual)) return std::abs(y) + kElementLimit * a >= format_.largest;
    return stops_at(format_.largest, y, actual);
  }

  [[nodiscard]] bool stops_at(double limit, double y, double actual) const {
    return rounding_.unit > 0 && (y < 0) == (actual < 0) && std::abs(y) > limit &&
           std::abs(std::abs(actual) - limit) <= kWideningError * limit;
  }

  /// One step beyond those that the allowance puts within reach counts as twice the limit.
  void add_steps(int64_t offset, double steps, double a, double rounding) {
    const double within_reach = a < kFlip / 2 ? 0 : 1 + kElementLimit * std::max(a - kFlip, 0.0);
    const double unexplained = std::abs(steps) - within_reach - rounding;
    if (unexplained < kNoStep) return note(offset, std::abs(steps) / std::max(a, kFlip));
    ++(steps > 0 ? excess_.step_up : excess_.step_down);
    if (std::abs(unexplained - 1) > kOneStepWithin) ++excess_.beyond_one_step;
    note(offset, 2 * kElementLimit * unexplained);
  }

  void note(int64_t offset, double ratio) {
    ++counted_;
    squares_ += ratio * ratio;
    if (ratio <= excess_.peak) return;
    excess_.peak = ratio;
    excess_.worst = offset;
  }

  const Format& format_;
  Rounding rounding_;  ///< All zero for integers.
  Excess excess_;
  int64_t count_ = 0;
  double counted_ = 0;
  double squares_ = 0;
  double signal_ = 0;
  double sum_ = 0;
  double summed_ = 0;
  double allowed_ = 0;
  bool any_error_ = false;
  bool any_allowed_ = false;
};

/// The values that `indices` pick. Absent if they are out of range, or repeat within a row.
Value chosen(const Choice& choice, const Tensor& indices) {
  Shape shape = choice.among.shape();
  const int64_t extent = std::exchange(shape[choice.axis], 1);
  if (indices.size() == 0 || indices.size() % count_of(shape) != 0) return {};
  const int64_t picks = shape[choice.axis] = indices.size() / count_of(shape);
  const int64_t inner = count_of(shape, choice.axis + 1, std::ssize(shape));
  const Ints list = indices.ints();
  std::set<std::pair<int64_t, int64_t>> seen;
  for (int64_t i = 0; i < std::ssize(list); ++i) {
    const int64_t row = i / (picks * inner) * inner + i % inner;
    if (list[i] < 0 || list[i] >= extent || !seen.emplace(row, list[i]).second) return {};
  }
  const Node gather{"", "GatherElements", "", 13, {}, {"values"}, {{"axis", choice.axis}}};
  return Interpreter()
      .run(gather, {choice.among, Arithmetic().exact(Tensor::list(list).reshaped(shape))}, {})
      .front();
}

Excess excess_of_choice(const Value& expected, const Tensor& actual, const Arithmetic& arithmetic) {
  const Value theirs = chosen(*expected.choice, actual);
  if (!theirs)
    return {.mismatch = Excess::Mismatch::integers, .norm = kInfinity, .peak = kInfinity};
  Value ours = chosen(*expected.choice, expected.data);
  if (ours.allowance)
    ours.allowance =
        transform(ours.allowance.type(), std::plus<>(), ours.allowance, theirs.allowance);
  Excess excess = excess_of(ours, theirs.data, arithmetic);
  excess.exact = false;
  return excess;
}

}  // namespace

double Excess::score() const {
  return mismatch != Mismatch::none ? kInfinity : std::max(norm / kNormLimit, peak / kElementLimit);
}

Excess excess_of(const Value& expected, const Tensor& actual, const Arithmetic& arithmetic) {
  if (expected.shape() != actual.shape()) return {.mismatch = Excess::Mismatch::shape};
  if (expected.choice && !identical(expected.data, actual))
    return excess_of_choice(expected, actual, arithmetic);
  constexpr int64_t kChunk = 32 * kBlockSize;
  Tally elements(expected, arithmetic);
  std::vector<Tally> chunks((actual.size() + kChunk - 1) / kChunk, elements);
  parallel_for(std::ssize(chunks), 16 * kChunk, [&](int64_t chunk) {
    Tally& part = chunks[chunk];
    part.skip_to(chunk * kChunk);
    for_blocks_in_order(std::min(kChunk, actual.size() - chunk * kChunk),
                        [&](int64_t start, int64_t count) {
                          const int64_t offset = chunk * kChunk + start;
                          Block<> y = load(expected.data, offset, count);
                          Block<> a = load(expected.allowance, offset, count);
                          Block<> t = load(actual, offset, count);
                          for (int64_t i = count; i < in_whole_lanes(count); ++i)
                            y[i] = a[i] = t[i] = 0;
                          if (part.is_plain(expected) && part.add_plain(y, a, t, count)) return;
                          const Block<> steps = load(expected.step, offset, count);
                          for (int64_t i = 0; i < count; ++i) part.add(y[i], a[i], steps[i], t[i]);
                        });
  });
  for (const Tally& part : chunks) elements.merge(part);
  Excess excess = elements.finish();
  // A double cannot tell large integers apart.
  if (!is_float(expected.type) && !expected.step && !is_uncertain(expected) &&
      compare(expected.data, actual).different > 0) {
    excess.mismatch = Excess::Mismatch::integers;
    excess.exact = false;
  }
  return excess;
}

double share_of_allowed_steps(const Excess& excess, int64_t count) {
  // Real HTP hardware is one step off on 2% to 4% of values, as often up as down. This is twice
  // that.
  constexpr double kMostFrequent = 0.08;
  constexpr double kCountDeviations = 2;  // Chosen, in standard deviations.
  const double expected = kMostFrequent * static_cast<double>(count);
  return static_cast<double>(excess.step_up + excess.step_down) /
         (expected + kCountDeviations * std::sqrt(expected));
}

bool is_requantisation_noise(const Excess& excess, int64_t count, int64_t near_ties) {
  // A single step counts as 2 * kElementLimit allowances. The norm may be twice what those explain.
  constexpr double kNormOfSteps = 4 * kElementLimit;
  // Chosen, in standard deviations of ups less downs.
  constexpr double kLeanDeviations = 3.5;
  // Chosen: among very many steps, this share may lean one way although chance does not explain it.
  constexpr double kLeanShare = 0.25;
  const auto off = static_cast<double>(excess.step_up + excess.step_down);
  if (off == 0 || excess.beyond_one_step > 0 || excess.mismatch != Excess::Mismatch::none)
    return false;
  if (excess.norm > kNormOfSteps * std::sqrt(off / static_cast<double>(count)) + kNormLimit)
    return false;
  const auto lean = static_cast<double>(std::abs(excess.step_up - excess.step_down));
  return share_of_allowed_steps(excess, count) <= 1 &&
         lean <= std::max(kLeanDeviations * std::sqrt(off),
                          kLeanShare * (off + static_cast<double>(near_ties)));
}

Value with_slack(Value value, const Tensor& slack) {
  if (!slack || slack.shape() != value.shape()) return value;
  const auto both = [](double a, double b) { return std::sqrt(a * a + b * b); };
  value.allowance = transform(DType::float64, both, slack, value.allowance);
  return value;
}

std::pair<Tensor, Tensor> comparable(const Value& reference, const Tensor& target) {
  if (reference.choice && reference.shape() == target.shape()) {
    if (const Value theirs = chosen(*reference.choice, target))
      return {chosen(*reference.choice, reference.data).data, theirs.data};
  }
  return {reference.data, target};
}

}  // namespace layerdiff
