// An operand that is missing, transposed or swapped.

#include <algorithm>

#include "diagnosis/causes/site.h"
#include "ops/movement.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

/// The same memory read with two axes exchanged, one way round or the other.
void test_transposes(Site& site, size_t i, int64_t a, int64_t b, const std::string& text) {
  const Value& x = site.inputs()[i];
  Ints order = iota(x.rank());
  std::swap(order[a], order[b]);
  site.test("transposed_operand", text, [&](const Call& c) {
    return site.run_with(c, i, reshaped(transposed(x, order), x.shape()));
  });
  if (x.dim(a) == x.dim(b)) return;
  site.test("transposed_operand", text, [&](const Call& c) {
    return site.run_with(c, i, transposed(reshaped(x, transposed(x.shape(), order)), order));
  });
}

void suspect_bias(Site& site) {
  constexpr double kLargestEpsilon = 1e-4;  // From here on, fp16 holds a constant in full.
  const Values& inputs = site.inputs();
  const size_t bias = site.is({"QLinearConv"}) ? 8 : 2;
  if (site.is({"Conv", "ConvTranspose", "Gemm", "QLinearConv", "FusedConv", "LayerNormalization",
               "BatchNormalization", "InstanceNormalization", "GroupNormalization"}) &&
      inputs.size() > bias && inputs[bias]) {
    site.test("missing_bias", "the bias is not added", [&](const Call& c) {
      return site.run_with(
          c, bias,
          c.arithmetic.exact(Tensor::zeros(c[bias].data.type(), c[bias].shape()), c[bias].type));
    });
  }
  for (size_t i = 0; site.is({"Add"}) && i < 2; ++i) {
    const bool constant = site.suspect().replayer.graph.is_static(site.node().inputs[i]);
    const bool epsilon =
        constant && inputs[i].data.size() == 1 && std::abs(inputs[i].data.at(0)) < kLargestEpsilon;
    const auto other = [&](const Call& c) { return site.run_with(c, i, c.constant(0, c[i])); };
    if (epsilon) {
      site.test("underflow", text("the constant ", inputs[i].data.at(0), " is flushed to zero"),
                other);
    } else {
      site.test(constant ? "missing_bias" : "missing_operand",
                constant ? "the bias is not added" : "one operand is not added", other);
    }
  }
}

}  // namespace

void suspect_operands(Site& site) {
  const Values& inputs = site.inputs();
  suspect_bias(site);
  for (size_t i = 0; site.is({"MatMul", "Gemm", "MatMulInteger"}) && i < 2; ++i) {
    const int64_t rank = inputs[i].rank();
    if (rank >= 2)
      test_transposes(site, i, rank - 2, rank - 1,
                      text("the ", i == 0 ? "first" : "second", " operand is read transposed"));
  }
  if (site.is({"Conv", "ConvTranspose"})) {
    const int64_t rank = inputs[1].rank();
    test_transposes(site, 1, 0, 1, "the weights' input and output channels are exchanged");
    if (rank >= kImageRank)
      test_transposes(site, 1, rank - 2, rank - 1, "the kernel's rows and columns are exchanged");
    site.test("transposed_operand", "the kernel is mirrored", [&](const Call& c) {
      const Shape& shape = c[1].shape();
      Ints backwards = iota(count_of(shape, 2, rank));
      std::ranges::reverse(backwards);
      return site.run_with(c, 1, moved(c[1], [&](const Tensor& w) {
                             return taken(w.reshaped({shape[0], shape[1], std::ssize(backwards)}),
                                          2, backwards)
                                 .reshaped(shape);
                           }));
    });
  }
  if (site.is({"Sub", "Div", "Pow", "MatMul", "Concat"}) && inputs.size() == 2) {
    site.test("transposed_operand", "the two operands are swapped",
              [&](const Call& c) { return site.run(c, {c[1], c[0]}); });
  }
}

}  // namespace layerdiff
