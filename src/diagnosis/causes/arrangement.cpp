// The wrong axis, layout or channel order.

#include <algorithm>

#include "diagnosis/align/layouts.h"
#include "diagnosis/causes/site.h"
#include "ops/movement.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

void suspect_axis(Site& site) {
  const bool reduces = site.node().op.starts_with("Reduce");
  const bool has_axis = site.is({"Softmax", "LogSoftmax", "LayerNormalization", "RMSNormalization",
                                 "LpNormalization", "Concat", "Gather", "GatherElements", "ArgMax",
                                 "ArgMin", "TopK", "QuantizeLinear", "DequantizeLinear"});
  const int64_t rank = site.inputs()[0].rank();
  // From the back, so that leading axes of one element are not named.
  for (int64_t axis = rank - 1; axis >= 0 && (reduces || has_axis || site.is({"CumSum"})); --axis) {
    const std::string moved_there =
        text("transpose around this layer so that it is meant to work along axis ", axis);
    site.test({.id = "axis", .text = text("it works along axis ", axis), .remedy = moved_there},
              [&](const Call& c) {
                if (site.is({"CumSum"})) return site.run_with(c, 1, c.constant(Ints{axis}));
                if (reduces)
                  return reshaped(site.run(c, {c[0]}, {{"axes", Ints{axis}}}),
                                  site.result().shape());
                return site.run(c, c.inputs, {{"axis", axis}});
              });
    if (!site.is({"Softmax", "LogSoftmax"})) continue;
    // Opset 13 changed what the axis means.
    site.test("axis", text("it works along axis ", axis, " alone"),
              [&](const Call& c) { return c.op(c.node.op, {c[0]}, {{"axis", axis}}); });
    site.test("axis", text("it works over all axes from ", axis), [&](const Call& c) {
      return reshaped(c.op(c.node.op, {c.op("Flatten", {c[0]}, {{"axis", axis}})}), c[0].shape());
    });
  }
}

/// Calls `test(id, text, rearrange)` for the usual ways to misread a tensor of this shape.
template <class Test>
void misreadings(const Shape& shape, Test test) {
  const int64_t rank = std::ssize(shape);
  if (rank < 2) return;
  Ints channel_last = iota(rank);
  std::rotate(channel_last.begin() + 1, channel_last.begin() + 2, channel_last.end());
  Ints swapped = iota(rank);
  std::swap(swapped[rank - 2], swapped[rank - 1]);
  for (const Ints& order : {channel_last, swapped}) {
    const std::string as = order == swapped ? "with its last two axes exchanged" : "channel-last";
    test("layout", "is laid out " + as,
         [&](const Tensor& t) { return transposed(t, order).reshaped(shape); });
    test("layout", "is read as if it were " + as, [&](const Tensor& t) {
      return transposed(t.reshaped(transposed(shape, order)), inverse(order));
    });
  }
  for (const int64_t axis : {int64_t{1}, rank - 1}) {
    Ints backwards = iota(shape[axis]);
    std::ranges::reverse(backwards);
    test("channel_order", text("has axis ", axis, " in reverse order"),
         [&](const Tensor& t) { return taken(t, axis, backwards); });
  }
}

}  // namespace

void suspect_arrangement(Site& site) {
  suspect_axis(site);
  if (site.is({"DequantizeLinear"})) return;
  const Value& y = site.result();
  misreadings(y.shape(), [&](const char* id, const std::string& how, const auto& rearrange) {
    site.test(id, "the result " + how, [&](const Call&) { return moved(y, rearrange); });
  });
  misreadings(
      site.inputs()[0].shape(), [&](const char* id, const std::string& how, const auto& rearrange) {
        site.test(id, "the input " + how,
                  [&](const Call& c) { return site.run_with(c, 0, moved(c[0], rearrange)); });
      });
  if (site.is({"Transpose"}) && y.rank() <= kLargestPermutedRank) {
    Ints order = iota(y.rank());
    do {
      site.test("layout", text("the axes are put in the order ", show(order)), [&](const Call& c) {
        const Value other = transposed(c[0], order);
        return site.is_last() && other.shape() == site.suspect().actual.shape()
                   ? other
                   : reshaped(other, y.shape());
      });
    } while (std::ranges::next_permutation(order).found);
  }
  for (const std::string mode : {"DCR", "CRD"}) {
    if (!site.is({"DepthToSpace"})) break;
    site.test("channel_order", "the channels are taken in " + mode + " order",
              [&](const Call& c) { return site.run(c, c.inputs, {{"mode", mode}}); });
  }
}

}  // namespace layerdiff
