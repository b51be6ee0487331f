#include "diagnosis/align/format_votes.h"

#include <algorithm>
#include <cmath>

#include "diagnosis/measure/excess.h"
#include "tensor/blocks.h"

namespace layerdiff {
namespace {

/// Smaller numbers are close to where fp32 and bf16 lose digits, and are often flushed to zero.
constexpr double kTiny = 1e-30;

/// Zeros, NaNs and infinities lie on every grid.
bool has_digits(const Tensor& tensor) {
  const auto has_some = [](double x) { return std::isfinite(x) && std::abs(x) >= kTiny; };
  for (int64_t offset = 0; offset < tensor.size(); offset += kBlockSize) {
    const int64_t count = std::min(kBlockSize, tensor.size() - offset);
    Block<> block = load(tensor, offset, count);
    if (std::ranges::any_of(first(block, count), has_some)) return true;
  }
  return false;
}

/// One value throughout, as after a fault that saturates. It says nothing of the format.
bool is_flat(const Tensor& tensor) {
  for (int64_t i = 1; i < tensor.size(); ++i) {
    if (tensor.at(i) != tensor.at(0)) return false;
  }
  return true;
}

/// Dequantised codes: many elements, on evenly spaced levels.
bool looks_dequantised(const Tensor& tensor) {
  // All chosen. Fewer levels can be evenly spaced by chance.
  constexpr int64_t kLookedAt = 1 << 14;
  constexpr size_t kFewestLevels = 12;
  // How far a gap may be from a whole number of steps: this much, and a share of its length.
  constexpr double kOffByStep = 0.05;
  constexpr double kOffByShare = 0.002;
  std::set<double> levels;
  for (int64_t i = 0; i < std::min<int64_t>(tensor.size(), kLookedAt); ++i) {
    if (std::isfinite(tensor.at(i))) levels.insert(tensor.at(i));
  }
  if (levels.size() < kFewestLevels) return false;
  std::vector<double> gaps;
  for (auto level = std::next(levels.begin()); level != levels.end(); ++level)
    gaps.push_back(*level - *std::prev(level));
  // Each gap sharpens the estimate of the step, for the longer ones after it.
  std::ranges::sort(gaps);
  double span = 0;
  double steps = 0;
  for (const double gap : gaps) {
    const double multiple = steps > 0 ? gap * steps / span : 1;
    if (std::abs(multiple - std::round(multiple)) > kOffByStep + kOffByShare * multiple)
      return false;
    span += gap;
    steps += std::round(multiple);
  }
  return steps <= UINT16_MAX;
}

/// The narrowest of bf16 and fp16 on whose grid the values lie, or null.
const Format* grid_of(const Tensor& tensor) {
  if (!is_float(tensor.type())) return nullptr;
  if (bits_of(tensor.type()) == 16) return &format_of(tensor.type());
  for (const DType type : {DType::bfloat16, DType::float16}) {
    if (lies_on(format_of(type), tensor)) return &format_of(type);
  }
  return nullptr;
}

}  // namespace

// Close is enough: Qualcomm's HTP widens fp16 to float32 with the lowest bit set, and its range
// is twice the standard one.
bool lies_on(const Format& format, const Tensor& tensor) {
  // Both chosen: how many elements are looked at, and that one in so many may be off the grid.
  constexpr int64_t kSamples = 4096;
  constexpr int64_t kPerStray = 20;
  const int64_t stride = (tensor.size() / kSamples) | 1;
  int64_t telling = 0;
  int64_t off = 0;
  for (int64_t i = 0; i < tensor.size(); i += stride) {
    const double x = tensor.at(i) / (std::abs(tensor.at(i)) > format.largest ? 2 : 1);
    if (!std::isfinite(x) || std::abs(x) < kTiny) continue;
    ++telling;
    // A subnormal is widened as if it had all the digits of the smallest normal number.
    const double nearest = format.round(x);
    const double size = std::max(std::abs(x), nearest != 0 ? format.smallest_normal : 0);
    off += std::abs(nearest - x) <= kWideningError * size ? 0 : 1;
  }
  return off * kPerStray <= telling;
}

bool is_in_full_precision(const Recording& recording) {
  // Chosen: inputs and masks may lie on a grid, but not one in so many of all tensors.
  constexpr int kOneIn = 3;
  int floats = 0;
  int coarse = 0;
  for (const std::string& name : recording.names()) {
    const Tensor tensor = recording.read(name);
    if (tensor.type() != DType::boolean && bits_of(tensor.type()) <= 16) return false;
    if (!is_float(tensor.type()) || !has_digits(tensor)) continue;
    ++floats;
    coarse += grid_of(tensor) != nullptr || looks_dequantised(tensor) ? 1 : 0;
  }
  return kOneIn * coarse < floats;
}

FormatVotes vote_on_format(const Interpreter& interpreter, const Graph& graph, const Taps& taps) {
  FormatVotes result;
  std::map<const Format*, int> votes;
  int voters = 0;
  static const NameSet kRounding{"Conv", "ConvTranspose", "Gemm", "MatMul", "Softmax"};
  int narrow_kernels = 0;
  bool narrow_type = false;
  int dequantised = 0;
  Run reference(interpreter, graph, taps.inputs());
  for (const std::string& name : graph.computed()) {
    if (!taps.tensors().contains(name)) continue;
    const Tensor tap = taps.read_as_recorded(name, graph.producer(name).value_or(0));
    const Value expected = reference.value_of(name);
    if (!expected)
      reference.replace(
          name, Arithmetic().exact(tap, is_float(tap.type()) ? DType::float32 : tap.type()));
    if (!expected || !is_float(expected.type)) continue;
    if (!is_float(tap.type()) && bits_of(tap.type()) <= 16) {
      result.unreadable[name] =
          text("it holds ", name_of(tap.type()),
               " codes; dequantise it, or give the quantised model as the target model");
    } else if (bits_of(expected.type) > 16 &&
               (bits_of(tap.type()) == 16 ||
                (has_digits(tap) && grid_of(expected.data) == nullptr &&
                 (!is_flat(tap) || is_flat(expected.data))))) {
      ++voters;
      const Format* grid = grid_of(tap);
      ++votes[grid];
      const bool rounds = kRounding.contains(graph.node(graph.producer(name).value_or(0)).op);
      narrow_kernels += rounds && grid != nullptr ? 1 : 0;
      narrow_type |= bits_of(tap.type()) == 16;
      if (grid == nullptr && looks_dequantised(tap) && !looks_dequantised(expected.data))
        ++dequantised;
    }
  }
  const Format* fp16 = &format_of(DType::float16);
  const Format* bf16 = &format_of(DType::bfloat16);
  result.telling = voters > 0;
  // Chosen: one or two narrow layers in an fp32 run are a fault. More are mixed precision.
  constexpr int kMixedPrecision = 3;
  if (narrow_type || narrow_kernels >= kMixedPrecision || 2 * (votes[fp16] + votes[bf16]) > voters)
    result.storage = votes[bf16] > votes[fp16] ? bf16 : fp16;
  result.quantised = 2 * dequantised > voters;
  return result;
}

}  // namespace layerdiff
