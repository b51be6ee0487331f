#include "ops/channel_blocks.h"

#include <set>

#include "ops/movement.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

int64_t blocks_in(int64_t channels) {
  if (channels % channel_block() != 0) {
    throw Unsupported(text("the model was optimised for another CPU: this one takes channels in ",
                           "blocks of ", channel_block()));
  }
  return channels / channel_block();
}

void require_image(const Value& x) {
  require(x.rank() == kImageRank, "a tensor of shape ", show(x.shape()), " is no image");
}

Value blocked(const Value& x) {
  const Shape parts{x.dim(0), blocks_in(x.dim(1)), channel_block(), x.dim(2), x.dim(3)};
  return reshaped(transposed(reshaped(x, parts), {0, 1, 3, 4, 2}), x.shape());
}

Value plain(const Value& x) {
  require_image(x);
  const Shape parts{x.dim(0), blocks_in(x.dim(1)), x.dim(2), x.dim(3), channel_block()};
  return reshaped(transposed(reshaped(x, parts), {0, 1, 4, 2, 3}), x.shape());
}

/// The outputs are in blocks, and so are the inputs unless there are fewer than a block.
Value plain_weights(const Value& w) {
  require_image(w);
  const bool few_inputs = w.dim(1) < channel_block();
  const int64_t input_blocks = few_inputs ? w.dim(1) : blocks_in(w.dim(1));
  const Shape parts{blocks_in(w.dim(0)), input_blocks, w.dim(2) * w.dim(3),
                    few_inputs ? 1 : channel_block(), channel_block()};
  return reshaped(transposed(reshaped(w, parts), {0, 4, 1, 3, 2}), w.shape());
}

Values reorder_input(const Call& c) {
  require_image(c[0]);
  const Value x = c.integer("channels_last", 0) != 0 ? transposed(c[0], {0, 3, 1, 2}) : c[0];
  const int64_t missing = (channel_block() - x.dim(1) % channel_block()) % channel_block();
  return {blocked(c.op("Pad", {x, c.constant({0, 0, 0, 0, 0, missing, 0, 0})}))};
}

Values reorder_output(const Call& c) {
  const Value all = plain(c[0]);
  const int64_t channels = c.integer("channels", all.dim(1));
  require(channels > 0 && channels <= all.dim(1), "it cannot keep ", channels, " channels");
  const Value y = sliced(all, 1, 0, channels);
  return {c.integer("channels_last", 0) != 0 ? transposed(y, {0, 2, 3, 1}) : y};
}

/// An input with fewer channels than a block is not blocked.
Values blocked_conv(const Call& c) {
  const Value x = c[0].dim(1) < channel_block() ? c[0] : plain(c[0]);
  const Value residual = c.has(3) ? plain(c[3]) : Value();
  return {blocked(c.op("com.microsoft.FusedConv", {x, plain_weights(c[1]), c.optional(2), residual},
                       c.node.attributes))};
}

Values pool(const Call& c) { return {blocked(c.op(c.node.op, {plain(c[0])}, c.node.attributes))}; }

Values upsample(const Call& c) {
  const Ints factors = c.node.get<Ints>("scales");
  const Value scales = c.arithmetic.exact(Tensor::list(factors), DType::float32);
  const Attributes attributes{
      {"mode", c.word("mode", "nearest")},
      {"nearest_mode", "floor"},
      {"coordinate_transformation_mode", c.word("coordinate_transformation_mode", "asymmetric")}};
  return {blocked(c.op("Resize", {plain(c[0]), {}, scales}, attributes))};
}

}  // namespace

int64_t channel_block() {
  constexpr int64_t kWide = 16;
#if defined(__x86_64__)
  constexpr int64_t kNarrow = 8;
  return __builtin_cpu_supports("avx512f") ? kWide : kNarrow;
#else
  return kWide;
#endif
}

bool is_reordering(const Node& node) {
  return node.domain == kBlockedDomain && node.op.starts_with("Reorder");
}

bool is_blocked(const Graph& graph, const std::string& tensor) {
  // Where the optimiser cannot prove that two operands have one shape, it puts a Reshape to five
  // axes before the operator, and one back after it.
  static const std::set<std::string> kKeepsBlocks{
      "Add",  "Sum",         "Mul",       "Concat", "Relu",      "Sigmoid",
      "Tanh", "HardSigmoid", "HardSwish", "Gelu",   "QuickGelu", "Reshape"};
  if (!graph.uses_domain(kBlockedDomain)) return false;
  for (auto id = graph.producer(tensor); id; id = graph.producer(graph.node(*id).inputs[0])) {
    const Node& node = graph.node(*id);
    if (node.domain == kBlockedDomain) return node.op != "ReorderOutput";
    if (!kKeepsBlocks.contains(node.op) || node.inputs.empty()) break;
  }
  return false;
}

void add_channel_blocks(Registry& ops) {
  const std::string prefix = text(kBlockedDomain, ".");
  ops[prefix + "ReorderInput"] = reorder_input;
  ops[prefix + "ReorderOutput"] = reorder_output;
  ops[prefix + "Conv"] = blocked_conv;
  ops[prefix + "Upsample"] = upsample;
  for (const char* op : {"MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"})
    ops[prefix + op] = pool;
}

}  // namespace layerdiff
