// Padding and shifts.

#include <algorithm>

#include "diagnosis/causes/site.h"
#include "ops/movement.h"
#include "ops/window.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

/// An average that counts some of its padding, and not the rest.
void suspect_partly_counted(Site& site, const Window& window) {
  const size_t rank = window.kernel.size();
  for (size_t axes = 1; axes < (size_t{1} << rank); ++axes) {
    Ints counted = window.pads;
    Ints left_out(2 * rank, 0);
    for (size_t d = 0; d < rank; ++d) {
      if ((axes >> d & 1) != 0) std::swap(counted[rank + d], left_out[rank + d]);
    }
    site.test(
        "padding", text("the padding ", show(left_out), " is left out of the average"),
        [&](const Call& c) {
          const Ints all = iota(c[0].rank());
          const Value x = c.op(
              "Pad", {c[0], c.constant(counted), {}, c.constant(Ints(all.begin() + 2, all.end()))});
          return site.run(
              c, {x},
              {{"pads", left_out}, {"auto_pad", "NOTSET"}, {"count_include_pad", int64_t{0}}});
        });
  }
}

void suspect_window(Site& site) {
  const Values& inputs = site.inputs();
  const Shape kernel = site.is({"Conv"})
                           ? Shape(inputs[1].shape().begin() + 2, inputs[1].shape().end())
                           : site.node().get<Ints>("kernel_shape");
  const Window window = window_of(site.node(), inputs[0].shape(), kernel);
  const size_t rank = kernel.size();
  const auto with_pads = [&](const Call& c, const Value& x, const Ints& pads) {
    Values operands = c.inputs;
    operands[0] = x;
    return site.run(c, operands, {{"pads", pads}, {"auto_pad", "NOTSET"}});
  };
  if (site.is({"AveragePool"})) {
    const bool counted = site.node().get<int64_t>("count_include_pad", 0) != 0;
    site.test("padding",
              counted ? "the padding is left out of the average"
                      : "the padding is counted in the average",
              [&](const Call& c) {
                return site.run(c, c.inputs, {{"count_include_pad", int64_t{!counted}}});
              });
    site.test("padding", "the last window is divided by the full kernel size", [&](const Call& c) {
      Ints pads = window.pads;
      for (size_t d = 0; d < rank; ++d) {
        const int64_t end =
            (window.output[d] - 1) * window.strides[d] + (kernel[d] - 1) * window.dilations[d] + 1;
        pads[rank + d] = std::max<int64_t>(end - window.input[d] - pads[d], 0);
      }
      return site.run(c, c.inputs,
                      {{"pads", pads},
                       {"auto_pad", "NOTSET"},
                       {"ceil_mode", int64_t{0}},
                       {"count_include_pad", int64_t{1}}});
    });
  }
  if (std::ranges::max(window.pads) == 0) return;
  if (site.is({"AveragePool"})) suspect_partly_counted(site, window);

  for (size_t axes = 1; axes < (size_t{1} << rank); ++axes) {
    for (const int64_t shift : {-1, 1, -2, 2, -3, 3}) {
      Ints pads = window.pads;
      for (size_t d = 0; d < rank; ++d) {
        pads[d] += (axes >> d & 1) != 0 ? shift : 0;
        pads[rank + d] -= (axes >> d & 1) != 0 ? shift : 0;
      }
      if (std::ranges::min(pads) < 0) continue;
      site.test("padding",
                text("the input is padded by ", show(pads), " in place of ", show(window.pads)),
                [&](const Call& c) { return with_pads(c, c[0], pads); });
    }
  }
  const auto padded = [&](const Call& c, const std::string& mode, double fill) {
    const Ints axes = iota(c[0].rank());
    const Value x = c.op("Pad",
                         {c[0], c.constant(window.pads), c.constant(fill, c[0]),
                          c.constant(Ints(axes.begin() + 2, axes.end()))},
                         {{"mode", mode}});
    return with_pads(c, x, Ints(2 * rank, 0));
  };
  site.test("padding", "the input is padded with zeros that count as values",
            [&](const Call& c) { return padded(c, "constant", 0); });
  for (const std::string mode : {"edge", "reflect", "wrap"}) {
    site.test("padding", text("the input is padded in ", mode, " mode"),
              [&](const Call& c) { return padded(c, mode, 0); });
  }
  if (const Values* codes = site.codes_of(0)) {
    site.test("padding", "the input is padded with the code 0, not with the zero point",
              [&](const Call& c) {
                Values zero = *codes;
                zero[0] = c.constant(0, zero[0]);
                return padded(c, "constant", c.op("DequantizeLinear", zero).data.at(0));
              });
  }
}

void suspect_pad(Site& site) {
  constexpr const char* kWithoutPad = "build the border with Concat in place of this Pad";
  for (const double fill : {-kInfinity, 0.0}) {
    site.test({.id = "padding",
               .text = fill == 0 ? "the padding is zero, not the given value"
                                 : "the padding is ignored, as if it were the pooling's own",
               .remedy = kWithoutPad},
              [&](const Call& c) {
                Values operands = c.inputs;
                operands.resize(std::max<size_t>(operands.size(), 3));
                operands[2] = c.constant(fill, c[0]);
                return site.run(c, operands);
              });
  }
  for (const std::string mode : {"constant", "edge", "reflect", "wrap"}) {
    site.test({.id = "padding",
               .text = text("the padding is done in ", mode, " mode"),
               .remedy = kWithoutPad},
              [&](const Call& c) { return site.run(c, c.inputs, {{"mode", mode}}); });
  }
}

void suspect_shift(Site& site) {
  constexpr int64_t kShortestAxis = 3;  // On a shorter one, a shift is a reversal or a copy.
  const Value& y = site.result();
  for (int64_t axis = 0; axis < y.rank(); ++axis) {
    const int64_t extent = y.dim(axis);
    for (const int64_t by : {1, -1}) {
      // What comes in at the edge: the other end, the edge again, or zero.
      const int64_t edge = by > 0 ? 0 : extent - 1;
      for (const int64_t entering : {extent - 1 - edge, edge, int64_t{-1}}) {
        if (extent < kShortestAxis) continue;
        Ints sources = iota(extent);
        for (int64_t& source : sources) source -= by;
        sources[edge] = entering;
        site.test("shift", text("the result is shifted by ", by, " along axis ", axis),
                  [&](const Call&) {
                    return moved(y, [&](const Tensor& t) {
                      return taken(t, axis, sources, Tensor::scalar(t.type(), 0));
                    });
                  });
      }
    }
  }
}

}  // namespace

void suspect_geometry(Site& site) {
  if (site.is({"Conv", "MaxPool", "AveragePool"})) suspect_window(site);
  if (site.is({"Pad"})) suspect_pad(site);
  if (!site.is({"DequantizeLinear"})) suspect_shift(site);
}

}  // namespace layerdiff
