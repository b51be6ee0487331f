#include "tensor/tensor.h"

#include <gtest/gtest.h>

#include <cmath>

#include "tensor/error.h"
#include "tensor/format.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

TEST(Format, HalfHasThePatternsOfIeee754) {
  EXPECT_EQ(encode(DType::float16, 1), 0x3c00);
  EXPECT_EQ(encode(DType::float16, -2), 0xc000);
  EXPECT_EQ(encode(DType::float16, 0x1p-24), 0x0001);
  EXPECT_EQ(encode(DType::float16, 0x1p-25), 0x0000);
  EXPECT_EQ(encode(DType::float16, 65519), 0x7bff);
  EXPECT_EQ(encode(DType::float16, 65520), 0x7c00);
  EXPECT_EQ(encode(DType::bfloat16, 3.140625), 0x4049);
}

TEST(Format, EveryPatternSurvivesAndEveryTieGoesToEven) {
  for (const DType type : {DType::float16, DType::bfloat16, DType::float8_e4m3fn,
                           DType::float8_e4m3fnuz, DType::float8_e5m2, DType::float8_e5m2fnuz}) {
    for (int bits = 0; bits + 1 < 1 << bits_of(type); ++bits) {
      const double x = decode(type, bits);
      if (std::isnan(x)) continue;
      ASSERT_EQ(encode(type, x), bits);
      const double middle = (x + decode(type, bits + 1)) / 2;
      if (std::isfinite(middle) && std::abs(middle) > std::abs(x)) {
        ASSERT_EQ(encode(type, middle), bits + bits % 2);
      }
    }
  }
}

TEST(Tensor, IntegersWrapAndFloatsTruncate) {
  EXPECT_EQ(Tensor::list({200, -129}).as(DType::int8).ints(), (Ints{-56, 127}));
  EXPECT_EQ(Tensor::list({7, -8}).as(DType::int4).ints(), (Ints{7, -8}));
  EXPECT_EQ(Tensor::of(DType::float32, {2}, {1.9, -1.9}).ints(), (Ints{1, -1}));
}

TEST(Tensor, Rearranges) {
  const Tensor x = Tensor::list(iota(6)).reshaped({2, 3});
  EXPECT_EQ(transposed(x, {1, 0}).ints(), (Ints{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(taken(x, 1, {2, -1}, Tensor::scalar(DType::int64, 9)).ints(), (Ints{2, 9, 5, 9}));
  EXPECT_EQ(expanded(Tensor::list({1, 2}).reshaped({2, 1}), {2, 2}).ints(), (Ints{1, 1, 2, 2}));
}

TEST(Tensor, RefusesImpossibleShapes) {
  EXPECT_THROW(count_of(Shape{1 << 30, 1 << 30, 1 << 30}), InputError);
  EXPECT_THROW(count_of(Shape{-1}), InputError);
  EXPECT_THROW(broadcast({2, 3}, {4}), InputError);
}

}  // namespace
}  // namespace layerdiff
