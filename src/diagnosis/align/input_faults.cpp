#include "diagnosis/align/input_faults.h"

#include <algorithm>
#include <cmath>

#include "comparators/metrics.h"
#include "diagnosis/align/layouts.h"
#include "diagnosis/measure/excess.h"
#include "tensor/blocks.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

constexpr int64_t kColours = 3;

struct Mistake {
  std::string cause;
  std::string text;
  Tensor seen;
};

Tensor affine(const Tensor& x, const Tensor& gain, const Tensor& offset) {
  return transform(
      x.type(), [](double v, double g, double o) { return v * g + o; }, x,
      expanded(gain, x.shape()), expanded(offset, x.shape()));
}

void add_scales(const Tensor& x, std::vector<Mistake>& mistakes) {
  const auto scalar = [](double v) { return Tensor::scalar(DType::float64, v); };
  // Between [0, 1], [0, 255] and [-1, 1], and between floats and 16-bit audio.
  for (const auto& [gain, offset] :
       {std::pair(255.0, 0.0), {2.0, -1.0}, {127.5, 127.5}, {32768.0, 0.0}}) {
    for (const auto& [g, o] : {std::pair(gain, offset), {1 / gain, -offset / gain}}) {
      mistakes.push_back(
          {"scale", text("the target had this input times ", g, o == 0 ? "" : text(" plus ", o)),
           affine(x, scalar(g), scalar(o))});
    }
  }
  if (x.rank() != kImageRank || x.dim(1) != kColours) return;
  const auto channels = [](const std::vector<double>& v) {
    return Tensor::of(DType::float64, {3, 1, 1}, v);
  };
  const Tensor mean = channels({0.485, 0.456, 0.406});
  const Tensor deviation = channels({0.229, 0.224, 0.225});
  const Tensor plain = affine(x, deviation, mean);
  const char* missing = "the target had this image without ImageNet's normalisation";
  mistakes.push_back({"scale", missing, plain});
  mistakes.push_back({"scale", missing, affine(plain, scalar(255), scalar(0))});
  mistakes.push_back({"scale", "the target had this image normalised once more",
                      transform(
                          x.type(), [](double v, double m, double d) { return (v - m) / d; }, x,
                          expanded(mean, x.shape()), expanded(deviation, x.shape()))});
}

std::vector<Mistake> usual_mistakes(const Tensor& x) {
  std::vector<Mistake> mistakes;
  if (x.rank() > 2) {
    Ints order = iota(x.rank());
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    mistakes.push_back({"layout", "the target read channel-last data as channel-first",
                        transposed(x, order).reshaped(x.shape())});
    mistakes.push_back({"layout", "the target read channel-first data as channel-last",
                        transposed(x.reshaped(transposed(x.shape(), order)), inverse(order))});
    for (const int64_t axis : {int64_t{1}, x.rank() - 1}) {
      if (x.dim(axis) != kColours) continue;
      mistakes.push_back({"channel_order",
                          "the target had the colour channels in reverse order (BGR for RGB)",
                          taken(x, axis, {2, 1, 0})});
    }
  }
  if (is_float(x.type())) add_scales(x, mistakes);
  return mistakes;
}

/// The least-squares gain and offset from `x` to `y`.
Mistake fitted_scale(const Tensor& x, const Tensor& y) {
  double sx = 0;
  double sy = 0;
  double sxx = 0;
  double sxy = 0;
  each(
      [&](double a, double b) {
        sx += a;
        sy += b;
        sxx += a * a;
        sxy += a * b;
      },
      x, y);
  const auto n = static_cast<double>(x.size());
  const double gain = (n * sxy - sx * sy) / (n * sxx - sx * sx);
  const double offset = (sy - gain * sx) / n;
  return {"scale", text("the target had this input times ", gain, " plus ", offset),
          affine(x, Tensor::scalar(DType::float64, gain), Tensor::scalar(DType::float64, offset))};
}

}  // namespace

std::optional<InputFault> compare_input(const std::string& name, const Tensor& given,
                                        const Tensor& recorded, const Formats& formats) {
  constexpr int64_t kFewestToFit = 9;  // Chosen: a gain and an offset can match fewer by chance.
  Arithmetic how{.track = true, .formats = formats};
  if (is_float(recorded.type()) && bits_of(recorded.type()) == 16)
    how.formats.storage = &format_of(recorded.type());
  const auto fits = [&](const Tensor& wanted, const Tensor& seen) {
    return excess_of(how.tapped(wanted, given.type()), seen, how).passes();
  };
  const std::vector<Layout> layouts = possible_layouts(recorded.shape(), given.shape());
  require(!layouts.empty(), "the target recorded the input '", name, "' with shape ",
          show(recorded.shape()), ", but the given one has ", show(given.shape()),
          "; give the inputs that the target ran on");
  // An input of the same shape in another layout may be only the dump's doing. The first layer
  // tells.
  for (const Layout& layout : layouts) {
    if (fits(given, layout.apply(recorded))) return std::nullopt;
  }
  const Tensor seen = layouts.front().apply(recorded).as(given.type());
  std::vector<Mistake> mistakes = usual_mistakes(given);
  if (is_float(given.type()) && given.size() >= kFewestToFit)
    mistakes.push_back(fitted_scale(given, seen));
  for (const Mistake& mistake : mistakes) {
    // An offset cancels, so the slack is that of the input's size and not of each element's.
    Value expected = how.tapped(mistake.seen, given.type());
    if (expected.allowance) {
      const double slack = std::ranges::max(expected.allowance.doubles());
      expected.allowance = expanded(Tensor::scalar(DType::float64, 2 * slack), given.shape());
    }
    if (excess_of(expected, seen, how).passes())
      return InputFault{name, mistake.cause, mistake.text, true, seen};
  }
  return InputFault{name, "unknown", "the target ran on other values than the given ones", false,
                    seen};
}

std::optional<InputFault> explain_by_input(const Replayer& replayer, const Layer& layer,
                                           const std::string& name) {
  constexpr double kMuchCloser = 16;  // Chosen: a quarter of the error is left, in its square.
  const Tensor& given = replayer.taps.inputs().at(name);
  const Tensor actual = replayer.actual(layer);
  const double before = mse(compare(replayer.replay(layer, {}).data, actual));
  for (const Mistake& mistake : usual_mistakes(given)) {
    Alteration alteration;
    alteration.values[name] = replayer.arithmetic.tapped(mistake.seen, given.type());
    try {
      const Value expected = replayer.replay(layer, replayer.arithmetic, alteration);
      const bool closer = mse(compare(expected.data, actual)) < before / kMuchCloser;
      if (closer && excess_of(expected, actual, replayer.arithmetic).passes())
        return InputFault{name, mistake.cause, mistake.text, true, mistake.seen};
    } catch (const Unsupported&) {  // NOLINT(bugprone-empty-catch): then it was not this one.
    }
  }
  return std::nullopt;
}

}  // namespace layerdiff
