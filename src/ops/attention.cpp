// ONNX Runtime's attention operators, and rotary position embeddings.

#include <cmath>

#include "ops/integer_products.h"
#include "ops/movement.h"
#include "ops/registry.h"

namespace layerdiff {
namespace {

constexpr double kLowest = -3.4028234663852886e38;

/// [batch, tokens, heads * size] as [batch, heads, tokens, size].
Value by_head(const Value& x, int64_t heads) {
  require(x.rank() == 3 && heads > 0 && x.dim(2) % heads == 0, "a tensor of shape ",
          show(x.shape()), " does not have ", heads, " heads");
  return transposed(reshaped(x, {x.dim(0), x.dim(1), heads, x.dim(2) / heads}), {0, 2, 1, 3});
}

Value heads_merged(const Value& x) {
  return reshaped(transposed(x, {0, 2, 1, 3}), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
}

Value part(const Call& c, const Value& x, int64_t axis, int64_t begin, int64_t size) {
  return c.op("Slice", {x},
              {{"starts", Ints{begin}}, {"ends", Ints{begin + size}}, {"axes", Ints{axis}}});
}

Value after(const Call& c, const Value& past, const Value& x) {
  return past ? c.op("Concat", {past, x}, {{"axis", int64_t{2}}}) : x;
}

Value counting(const Call& c, int64_t count) { return c.constant(iota(count)); }

Value as_int64(const Call& c, const Value& x) { return c.arithmetic.exact(x.data, DType::int64); }

/// `x` is [batch, heads, tokens, size], and the tables are [batch or 1, tokens, pairs].
Value rotated(const Call& c, const Value& x, const Value& cosines, const Value& sines,
              bool interleaved) {
  const int64_t pairs = cosines.dim(-1);
  require(cosines.rank() == 3 && 2 * pairs <= x.dim(3), "the tables do not fit heads of ",
          x.dim(3));
  const int64_t axis = interleaved ? 4 : 3;
  Shape shape{x.dim(0), x.dim(1), x.dim(2), pairs, pairs};
  shape[axis] = 2;
  Shape table{cosines.dim(0), 1, cosines.dim(1), pairs, pairs};
  table[axis] = 1;
  const Value turning = reshaped(sliced(x, 3, 0, 2 * pairs), shape);
  const auto times = [&](int64_t half, const Value& factors) {
    return c.op("Mul", {sliced(turning, axis, half, half + 1), reshaped(factors, table)});
  };
  const Value turned = c.op("Concat",
                            {c.op("Sub", {times(0, cosines), times(1, sines)}),
                             c.op("Add", {times(0, sines), times(1, cosines)})},
                            {{"axis", axis}});
  return c.op("Concat",
              {reshaped(turned, {x.dim(0), x.dim(1), x.dim(2), 2 * pairs}),
               sliced(x, 3, 2 * pairs, x.dim(3))},
              {{"axis", int64_t{3}}});
}

Values rotary(const Call& c, const Value& cosines, const Value& sines, const Value& positions) {
  const int64_t given = c.integer("num_heads", 0);
  const int64_t size = 2 * std::max<int64_t>(cosines.dim(-1), 1);
  const Value x = c[0].rank() == 4 ? c[0] : by_head(c[0], given > 0 ? given : c[0].dim(-1) / size);
  const int64_t turning = c.integer("rotary_embedding_dim", 0);
  const auto rows = [&](const Value& table) {
    return part(c, positions ? c.op("Gather", {table, positions}) : table, 2, 0,
                (turning > 0 ? turning : x.dim(3)) / 2);
  };
  const Value y = rotated(c, x, rows(cosines), rows(sines), c.integer("interleaved", 0) != 0);
  return {c[0].rank() == 4 ? y : heads_merged(y)};
}

/// Here one position stands for the first of a run.
Values contrib_rotary(const Call& c) {
  const int64_t tokens = c[0].dim(c[0].rank() == 4 ? 2 : 1);
  const bool offset = c[1].data.size() == 1;
  return rotary(c, c[2], c[3],
                offset ? c.op("Add", {reshaped(c[1], {1, 1}), counting(c, tokens)}) : c[1]);
}

struct Masks {
  Value bias;     ///< Added to the scores.
  Value kept;     ///< Where this is false, `mask_filter_value` is added.
  Value visible;  ///< Where this is false, the key gets no weight.
};

/// All are [batch, heads, tokens, size]. Keys and values may have fewer heads, each for a group.
Value attend(const Call& c, const Value& q, const Value& k, const Value& v, const Masks& masks) {
  require(k.rank() == 4 && k.dim(1) > 0 && q.dim(1) % k.dim(1) == 0,
          "the keys' heads do not divide the queries'");
  Ints sources = iota(q.dim(1));
  for (int64_t& head : sources) head /= q.dim(1) / k.dim(1);
  const auto shared = [&](const Value& x) {
    return c.op("Gather", {x, c.constant(sources)}, {{"axis", int64_t{1}}});
  };
  const double scale =
      c.real("scale", 0) != 0 ? c.real("scale", 0) : 1 / std::sqrt(static_cast<double>(q.dim(3)));
  Value scores =
      c.op("Mul", {c.op("MatMul", {q, transposed(shared(k), {0, 1, 3, 2})}), c.constant(scale, q)});
  if (const double cap = c.real("softcap", 0); cap > 0)
    scores = c.op("Mul",
                  {c.op("Tanh", {c.op("Div", {scores, c.constant(cap, q)})}), c.constant(cap, q)});
  if (masks.kept)
    scores =
        c.op("Add", {scores, c.op("Where", {masks.kept, c.constant(0, q),
                                            c.constant(c.real("mask_filter_value", -10000), q)})});
  if (masks.bias) scores = c.op("Add", {scores, masks.bias});
  if (masks.visible)
    scores = c.op("Where", {masks.visible, scores,
                            c.arithmetic.exact(Tensor::scalar(DType::float32, kLowest), q.type)});
  return heads_merged(c.op("MatMul", {c.op("Softmax", {scores}), shared(v)}));
}

/// A padding mask is lengths, or ones and zeros for each key or each pair of a query and a key.
Masks masks_of(const Call& c, const Value& padding, const Value& bias, const Value& q,
               const Value& k) {
  const int64_t batch = q.dim(0);
  const int64_t keys = k.dim(2);
  Masks masks{bias, {}, {}};
  if (padding && padding.shape() == Shape{batch}) {
    masks.kept =
        c.op("Less", {counting(c, keys), reshaped(as_int64(c, padding), {batch, 1, 1, 1})});
  } else if (padding) {
    if (padding.rank() > 3 || padding.dim(-1) != keys)
      throw Unsupported(text("a mask of shape ", show(padding.shape())));
    masks.kept = reshaped(padding, {batch, 1, padding.rank() == 3 ? q.dim(2) : 1, keys});
  }
  if (c.integer("unidirectional", 0) != 0) {
    const Value own = c.op(
        "Add", {reshaped(counting(c, q.dim(2)), {q.dim(2), 1}), c.constant({keys - q.dim(2)})});
    masks.visible = c.op("LessOrEqual", {counting(c, keys), own});
  }
  return masks;
}

/// `projected` holds queries, keys and values side by side.
Values self_attention(const Call& c, const Value& projected, const Value& padding,
                      const Value& past, const Value& bias) {
  if (c.integer("do_rotary", 0) != 0 || c.integer("past_present_share_buffer", 0) != 0)
    throw Unsupported("Attention with rotary positions or a shared buffer");
  const Ints sizes = c.node.get("qkv_hidden_sizes", Ints(3, projected.dim(-1) / 3));
  require(sizes.size() == 3, "qkv_hidden_sizes needs three numbers");
  const auto heads = [&](int64_t begin, int64_t size) {
    return by_head(part(c, projected, 2, begin, size), c.node.get<int64_t>("num_heads"));
  };
  const auto earlier = [&](int64_t i) {
    return past ? c.op("Gather", {past, reshaped(c.constant({i}), {})}) : Value();
  };
  const Value q = heads(0, sizes[0]);
  const Value k = after(c, earlier(0), heads(sizes[0], sizes[1]));
  const Value v = after(c, earlier(1), heads(sizes[0] + sizes[1], sizes[2]));
  return {attend(c, q, k, v, masks_of(c, padding, bias, q, k)),
          k.shape() == v.shape() ? stacked({k, v}, 0) : Value()};
}

Values attention(const Call& c) {
  const Value projected = c.op("MatMul", {c[0], c[1]});
  return self_attention(c, c.has(2) ? c.op("Add", {projected, c[2]}) : projected, c.optional(3),
                        c.optional(4), c.optional(5));
}

Values quantised_attention(const Call& c) {
  const Value projected =
      coded_product(c, {c[0], c[3], c.optional(6)}, {c[1], c[4], c.optional(7)});
  return self_attention(c, c.op("Add", {projected, c[2]}), c.optional(5), c.optional(8), {});
}

/// Queries, keys and values. All three, or the last two, may come packed in one tensor of
/// [batch, tokens, heads, 3 or 2, size].
Values unpacked_operands(const Call& c) {
  if (c.has(2)) return {c[0], c[1], c[2]};
  const Value& packed = c.has(1) ? c[1] : c[0];
  Values operands = c.has(1) ? Values{c[0]} : Values{};
  require(packed.rank() == 5 && std::ssize(operands) + packed.dim(3) == 3,
          "the keys and values are neither given nor packed");
  const Shape merged{packed.dim(0), packed.dim(1), packed.dim(2) * packed.dim(4)};
  for (int64_t i = 0; i < packed.dim(3); ++i)
    operands.push_back(reshaped(sliced(packed, 3, i, i + 1), merged));
  return operands;
}

Values multi_head(const Call& c) {
  if (c.has(8)) throw Unsupported("MultiHeadAttention with a shared buffer");
  const Values given = unpacked_operands(c);
  int64_t begin = 0;
  const auto heads = [&](const Value& x) {
    if (x.rank() == 4) return x;
    const Value biased = c.has(3) ? c.op("Add", {x, part(c, c[3], 0, begin, x.dim(-1))}) : x;
    begin += x.dim(-1);
    return by_head(biased, c.node.get<int64_t>("num_heads"));
  };
  const Value q = heads(given[0]);
  const Value k = after(c, c.optional(6), heads(given[1]));
  const Value v = after(c, c.optional(7), heads(given[2]));
  return {attend(c, q, k, v, masks_of(c, c.optional(4), c.optional(5), q, k)), k, v};
}

/// The cache is a buffer, in which each sequence's new keys go after the length that it had.
Values group_query(const Call& c) {
  if (c.has(11) || c.has(12) || c.integer("smooth_softmax", 0) > 0 ||
      c.integer("sliding_window_cache", 0) != 0)
    throw Unsupported("GroupQueryAttention with a sink, or a quantised or sliding cache");
  const int64_t heads = c.node.get<int64_t>("num_heads");
  const int64_t shared = c.node.get<int64_t>("kv_num_heads");
  constexpr int64_t kMostHeads = 1 << 20;  // Chosen to refuse nonsense before it overflows.
  require(heads > 0 && shared > 0 && heads < kMostHeads && shared <= heads,
          "num_heads or kv_num_heads is not possible");
  const Value packed = by_head(c[0], c.has(1) ? heads : heads + 2 * shared);
  Value q = sliced(packed, 1, 0, heads);
  Value k = c.has(1) ? by_head(c[1], shared) : sliced(packed, 1, heads, heads + shared);
  const Value v =
      c.has(1) ? by_head(c[2], shared) : sliced(packed, 1, heads + shared, heads + 2 * shared);
  if (c.has(14)) {
    const Attributes epsilon{{"epsilon", c.real("qk_norm_epsilon", 1e-6)}};
    q = c.op("RMSNormalization", {q, c[14]}, epsilon);
    k = c.op("RMSNormalization", {k, c[15]}, epsilon);
  }
  const int64_t batch = q.dim(0);
  const int64_t tokens = q.dim(2);
  const int64_t total = c[6].data.reshaped({}).ints()[0];
  const Value last = reshaped(as_int64(c, c[5]), {batch, 1});
  const Value start =
      total == tokens ? c.op("Sub", {last, last}) : c.op("Sub", {last, c.constant({tokens - 1})});
  const Value positions = c.op("Add", {start, counting(c, tokens)});
  if (c.integer("do_rotary", 0) != 0) {
    const auto rows = [&](size_t table) {
      return c.op("Gather", {c[table], c.has(9) ? c[9] : positions});
    };
    for (Value* x : {&q, &k})
      *x = rotated(c, *x, rows(7), rows(8), c.integer("rotary_interleaved", 0) != 0);
  }
  const int64_t room = std::max(total, c.has(3) ? c[3].dim(2) : 0);
  const auto cached = [&](size_t past, const Value& x) {
    const int64_t held = c.has(past) ? c[past].dim(2) : 0;
    const Value rest =
        c.arithmetic.exact(Tensor::zeros(x.type, {batch, shared, room - held, x.dim(3)}));
    return c.op("TensorScatter", {after(c, c.optional(past), rest), x, reshaped(start, {batch})});
  };
  const Value own = reshaped(positions, {batch, 1, tokens, 1});
  const Value slots = counting(c, room);
  Value visible = c.op("LessOrEqual", {slots, own});
  if (const int64_t window = c.integer("local_window_size", -1); window >= 0)
    visible =
        c.op("And", {visible, c.op("Less", {c.op("Sub", {own, slots}), c.constant({window})})});
  Values outputs{{}, cached(3, k), cached(4, v)};
  outputs[0] = attend(c, q, outputs[1], outputs[2], {c.optional(10), {}, visible});
  if (!c.arithmetic.track) return outputs;
  // What lies beyond a sequence's end is not defined.
  const auto open_after = [&](const Value& y, const Value& place, const Shape& shape) {
    return c.op("Where", {c.op("LessOrEqual", {place, reshaped(last, shape)}), y, unbounded(y)});
  };
  outputs[0] = open_after(outputs[0], reshaped(positions, {batch, tokens, 1}), {batch, 1, 1});
  for (const int i : {1, 2})
    outputs[i] = open_after(outputs[i], reshaped(slots, {room, 1}), {batch, 1, 1, 1});
  return outputs;
}

/// T5's buckets: one for each short distance, and then ever wider ones up to `farthest`.
int64_t bucket_of(int64_t distance, int64_t buckets, int64_t farthest) {
  const int64_t exact = buckets / 2;
  if (distance < exact) return distance;
  const auto octaves = [&](int64_t x) {
    return std::log2(static_cast<double>(x) / static_cast<double>(exact));
  };
  const double wide = static_cast<double>(buckets - exact) * octaves(distance) / octaves(farthest);
  return std::min(exact + static_cast<int64_t>(wide), buckets - 1);
}

/// The table is declared as [buckets, heads], but the optimiser stores it transposed.
Values relative_position_bias(const Call& c) {
  const bool both_ways = c.integer("is_bidirectional", 0) != 0;
  const int64_t buckets = c[0].dim(0) / (both_ways ? 2 : 1);
  const int64_t farthest = c.node.get<int64_t>("max_distance");
  require(c[0].rank() == 2 && buckets > 1 && farthest > buckets / 2,
          "the table does not fit max_distance");
  const Shape pairs{c[1].data.reshaped({}).ints()[0], c[2].data.reshaped({}).ints()[0]};
  Ints chosen(count_of(pairs));
  for (int64_t i = 0; i < std::ssize(chosen); ++i) {
    const int64_t ahead = i % pairs[1] - i / pairs[1];
    chosen[i] = both_ways && ahead > 0 ? buckets + bucket_of(ahead, buckets, farthest)
                                       : bucket_of(std::max<int64_t>(-ahead, 0), buckets, farthest);
  }
  const Value table = reshaped(c[0], {1, c[0].dim(1), c[0].dim(0)});
  return {c.op("Gather", {table, reshaped(c.constant(chosen), pairs)}, {{"axis", int64_t{2}}})};
}

}  // namespace

void add_attention(Registry& ops) {
  ops["RotaryEmbedding"] = [](const Call& c) { return rotary(c, c[1], c[2], c.optional(3)); };
  ops["com.microsoft.RotaryEmbedding"] = contrib_rotary;
  ops["com.microsoft.Attention"] = attention;
  ops["com.microsoft.QAttention"] = quantised_attention;
  ops["com.microsoft.MultiHeadAttention"] = multi_head;
  ops["com.microsoft.RelativePositionBias"] = relative_position_bias;
  ops["com.microsoft.GroupQueryAttention"] = group_query;
}

}  // namespace layerdiff
