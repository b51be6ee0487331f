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
    site.test("missing_bias", text("the bias '", site.node().inputs[bias], "' is not added"),
              [&](const Call& c) {
                return site.run_with(
                    c, bias,
                    c.arithmetic.exact(Tensor::zeros(c[bias].data.type(), c[bias].shape()),
                                       c[bias].type));
              });
  }
  if (site.is({"Conv", "ConvTranspose", "Gemm"}) && inputs.size() > bias && inputs[bias]) {
    site.test("missing_operand", "only the bias comes out, as if the weights or the input were 0",
              [&](const Call& c) {
                return site.run_with(c, 1, c.op("Mul", {c[1], c.constant(0, c[1])}));
              });
  }
  for (size_t i = 0; site.is({"Add"}) && i < 2; ++i) {
    const bool constant = site.is_constant(i);
    const std::string& name = site.node().inputs[i];
    const bool epsilon =
        constant && inputs[i].data.size() == 1 && std::abs(inputs[i].data.at(0)) < kLargestEpsilon;
    const auto other = [&](const Call& c) { return site.run_with(c, i, c.constant(0, c[i])); };
    if (epsilon) {
      site.test({.id = "underflow",
                 .text = text("the constant '", name, "', ", inputs[i].data.at(0),
                              ", is flushed to zero"),
                 .remedy = "raise the constant to at least 1e-4"},
                other);
    } else if (constant) {
      site.test({.id = "missing_bias",
                 .text = text("the bias '", name, "' is not added"),
                 .remedy = "check that the converter keeps this constant"},
                other);
    } else {
      site.test("missing_operand", text("the operand '", name, "' is not added"), other);
    }
  }
}

}  // namespace

void suspect_operands(Site& site) {
  const Values& inputs = site.inputs();
  suspect_bias(site);
  if (site.is({"Gemm"}) && site.node().get<double>("alpha", 1) != 1) {
    site.test({.id = "gain",
               .text = "the bias is scaled by alpha too",
               .remedy = "multiply the weights by alpha, and set alpha to 1"},
              [&](const Call& c) {
                return site.run(c, c.inputs, {{"beta", c.real("alpha", 1) * c.real("beta", 1)}});
              });
  }
  for (size_t i = 0; site.is({"MatMul", "Gemm", "MatMulInteger"}) && i < 2; ++i) {
    const int64_t rank = inputs[i].rank();
    if (rank >= 2)
      test_transposes(site, i, rank - 2, rank - 1,
                      text("the ", i == 0 ? "first" : "second", " operand, '",
                           site.node().inputs[i], "', is read transposed"));
  }
  if (site.is({"Conv", "ConvTranspose"})) {
    const int64_t rank = inputs[1].rank();
    const std::string weights = text("the kernel '", site.node().inputs[1], "'");
    test_transposes(site, 1, 0, 1,
                    text("the input and output channels of ", weights, " are exchanged"));
    if (rank >= kImageRank)
      test_transposes(site, 1, rank - 2, rank - 1,
                      text("the rows and columns of ", weights, " are exchanged"));
    site.test("transposed_operand", weights + " is mirrored", [&](const Call& c) {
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
