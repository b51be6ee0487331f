#include "ops/packed_weights.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ops/integer_products.h"
#include "ops/movement.h"
#include "tensor/blocks.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

constexpr int64_t kBitsPerByte = 8;
constexpr int64_t kLongestAxis = 1 << 30;  // Chosen to refuse nonsense before it overflows.

int64_t extent_attribute(const Call& c, const std::string& key, int64_t fallback = 0) {
  const int64_t extent = c.integer(key, fallback);
  require(extent > 0 && extent < kLongestAxis, key, " cannot be ", extent);
  return extent;
}

int64_t bits_attribute(const Call& c) {
  const int64_t bits = c.integer("bits", 4);
  require(bits == 2 || bits == 4 || bits == kBitsPerByte, "bits cannot be ", bits);
  return bits;
}

/// Codes of `shape`, from bytes whose low bits come first. Each row starts on a new byte.
Value unpacked(const Call& c, const Value& bytes, int64_t bits, const Shape& shape) {
  require(!shape.empty(), "packed codes need an axis");
  const int64_t count = shape.back();
  const int64_t rows = count_of(shape, 0, std::ssize(shape) - 1);
  Tensor codes(DType::uint8, shape);
  if (codes.size() == 0) return c.arithmetic.exact(codes);
  const int64_t row_bytes = bytes.data.size() / rows;
  require(bytes.data.size() % rows == 0 && count * bits <= kBitsPerByte * row_bytes,
          "the packed data is too short");
  const Tensor packed = bytes.data.as(DType::uint8);
  parallel_for(rows, count, [&](int64_t row) {
    const uint8_t* from = packed.data<uint8_t>() + row * row_bytes;
    uint8_t* to = codes.data<uint8_t>() + row * count;
    for (int64_t i = 0; i < count; ++i)
      to[i] = from[i * bits / kBitsPerByte] >> (i * bits % kBitsPerByte) & ((1 << bits) - 1);
  });
  return c.arithmetic.exact(codes);
}

Value middle_code(const Call& c, int64_t bits) {
  return c.arithmetic.exact(Tensor::scalar(DType::uint8, 1 << (bits - 1)));
}

Value dequantised(const Call& c, const Coded& weights, int64_t axis, int64_t block) {
  const Value zeros = weights.zero_point
                          ? c.op("Expand", {weights.zero_point, c.constant(weights.scale.shape())})
                          : Value();
  return c.op("DequantizeLinear", {weights.codes, weights.scale, zeros},
              {{"axis", axis}, {"block_size", block}});
}

/// `x` times weights that are held as [columns, depth].
Value times_transposed(const Call& c, const Value& x, const Value& weights) {
  require(x.rank() > 0 && x.dim(-1) == weights.dim(1), "an input of shape ", show(x.shape()),
          " does not fit weights of depth ", weights.dim(1));
  const Value rows = reshaped(x, {count_of(x.shape(), 0, x.rank() - 1), x.dim(-1)});
  Shape shape = x.shape();
  shape.back() = weights.dim(0);
  return reshaped(c.op("Gemm", {rows, weights}, {{"transB", int64_t{1}}}), shape);
}

Values matmul_n_bits(const Call& c) {
  constexpr int64_t kMayRoundToInt8 = 4;  // The accuracy level that lets a kernel round `x`.
  const int64_t depth = extent_attribute(c, "K");
  const int64_t columns = extent_attribute(c, "N");
  const int64_t block = extent_attribute(c, "block_size");
  const int64_t bits = bits_attribute(c);
  if (c.has(4)) throw Unsupported("MatMulNBits with g_idx");
  const Shape blocks{columns, (depth - 1) / block + 1};
  Coded weights{unpacked(c, c[1], bits, {columns, depth}), reshaped(c[2], blocks),
                middle_code(c, bits)};
  if (c.has(3)) {
    weights.zero_point =
        is_float(c[3].type) ? reshaped(c[3], blocks) : unpacked(c, c[3], bits, blocks);
  }
  const bool may_round = c.integer("accuracy_level", 0) == kMayRoundToInt8;
  const Value x = may_round ? rounded_to_int8_by_row(c, c[0]) : c[0];
  const Value y = times_transposed(c, x, dequantised(c, weights, 1, block));
  return {c.has(5) ? c.op("Add", {y, c[5]}) : y};
}

/// What each 4-bit code stands for, as a share of its block's largest magnitude.
using Levels = std::array<double, 16>;

/// The two types of bitsandbytes. NormalFloat is from Dettmers et al., "QLoRA", appendix E.
constexpr Levels kFloat4{0, 1.0 / 192,  2.0 / 3,  1,  1.0 / 3,  0.5,  1.0 / 6,  0.25,
                         0, -1.0 / 192, -2.0 / 3, -1, -1.0 / 3, -0.5, -1.0 / 6, -0.25};
constexpr Levels kNormalFloat4{-1.0,          -0.6961928010, -0.5250730515, -0.3949174881,
                               -0.2844413817, -0.1847734302, -0.0910500363, 0.0,
                               0.0795802996,  0.1609302014,  0.2461123019,  0.3379152417,
                               0.4407098293,  0.5626170039,  0.7229568362,  1.0};

/// How far a number that is rounded to `level` can be from it.
double half_gap(const Levels& levels, double level) {
  double above = level;
  double below = level;
  for (const double other : levels) {
    if (other > level && (above == level || other < above)) above = other;
    if (other < level && (below == level || other > below)) below = other;
  }
  return std::max(above - level, level - below) / 2;
}

Value level_table(const Call& c, const Levels& levels, DType type) {
  const Tensor shares =
      Tensor::of(DType::float64, {std::ssize(levels)}, {levels.begin(), levels.end()});
  Value table = c.arithmetic.stored(shares, type);
  // As in DequantizeLinear, a weight then stands for anything that is rounded to it.
  if (c.arithmetic.track && c.arithmetic.emulation.quantisers != Quantisers::real) {
    const auto reach = [&](double level) { return half_gap(levels, level); };
    table.allowance = transform(table.data.type(), reach, shares);
    table.reach = kElementLimit;
  }
  return table;
}

/// The blocks run through the flattened weights, and the high half of a byte comes first.
Values matmul_bnb4(const Call& c) {
  const int64_t depth = extent_attribute(c, "K");
  const int64_t columns = extent_attribute(c, "N");
  const int64_t block = extent_attribute(c, "block_size");
  const Levels& levels = c.node.get<int64_t>("quant_type") == 0 ? kFloat4 : kNormalFloat4;
  const Value pairs = unpacked(c, c[1], 4, {c[1].data.size(), 2});
  const Value codes = c.op("Gather", {pairs, c.constant({1, 0})}, {{"axis", int64_t{1}}});
  const int64_t count = count_of(Shape{columns, depth});
  require(count <= codes.data.size(), "the packed data is too short");
  const Value shares = c.op("Gather", {level_table(c, levels, c[0].type),
                                       sliced(reshaped(codes, {codes.data.size()}), 0, 0, count)});
  Ints owners = iota(count);
  for (int64_t& owner : owners) owner /= block;
  const Value peaks = c.op("Gather", {reshaped(c[2], {c[2].data.size()}), c.constant(owners)});
  const Value weights = reshaped(c.op("Mul", {shares, peaks}), {columns, depth});
  return {c.integer("transB", 1) != 0 ? times_transposed(c, c[0], weights)
                                      : c.op("MatMul", {c[0], weights})};
}

Values gather_block_quantized(const Call& c) {
  constexpr int64_t kDefaultBlock = 128;
  const int64_t block = extent_attribute(c, "block_size", kDefaultBlock);
  const int64_t gather_axis = resolve_axis(c.integer("gather_axis", 0), c[0].rank());
  int64_t block_axis = resolve_axis(c.integer("quantize_axis", 1), c[0].rank());
  const auto gathered = [&](const Value& x) {
    return x ? c.op("Gather", {x, c[1]}, {{"axis", gather_axis}}) : x;
  };
  Coded table{c[0], c[2], c.optional(3)};
  // A table can be large, so only the rows that are asked for are dequantised.
  const bool gathers_first = gather_axis != block_axis;
  if (gathers_first) {
    table = {gathered(table.codes), gathered(table.scale), gathered(table.zero_point)};
    if (block_axis > gather_axis) block_axis += c[1].rank() - 1;
  }
  if (c[0].type == DType::uint8) {
    const int64_t bits = bits_attribute(c);
    Shape shape = table.codes.shape();
    require(!shape.empty(), "the table has too few axes");
    shape.back() *= kBitsPerByte / bits;
    table.codes = unpacked(c, table.codes, bits, shape);
    table.zero_point = table.zero_point ? unpacked(c, table.zero_point, bits, table.scale.shape())
                                        : middle_code(c, bits);
  }
  const Value real = dequantised(c, table, block_axis, block);
  return {gathers_first ? real : gathered(real)};
}

}  // namespace

void add_packed_weights(Registry& ops) {
  ops["com.microsoft.MatMulNBits"] = matmul_n_bits;
  ops["com.microsoft.MatMulBnb4"] = matmul_bnb4;
  ops["com.microsoft.GatherBlockQuantized"] = gather_block_quantized;
}

}  // namespace layerdiff
