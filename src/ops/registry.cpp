#include "ops/registry.h"

#include <utility>

#include "ops/channel_blocks.h"
#include "ops/integer_products.h"
#include "ops/packed_weights.h"

namespace layerdiff {

const Registry& operators() {
  static const Registry registry = [] {
    Registry ops;
    add_activations(ops);
    add_arithmetic(ops);
    add_attention(ops);
    add_bits(ops);
    add_channel_blocks(ops);
    add_convolutions(ops);
    add_creation(ops);
    add_einsum(ops);
    add_fused(ops);
    add_indexing(ops);
    add_integer_kernels(ops);
    add_integer_products(ops);
    add_logic(ops);
    add_matrices(ops);
    add_normalisations(ops);
    add_packed_weights(ops);
    add_pooling(ops);
    add_quantisers(ops);
    add_recurrent(ops);
    add_reductions(ops);
    add_reshaping(ops);
    add_resize(ops);
    add_sampling(ops);
    add_scattering(ops);
    add_searching(ops);
    add_selection(ops);
    add_sequences(ops);
    add_signals(ops);
    return ops;
  }();
  return registry;
}

const Operator* find_operator(const Node& node) {
  const auto found = operators().find(node.domain.empty() ? node.op : node.domain + "." + node.op);
  return found == operators().end() ? nullptr : &found->second;
}

const Value& Call::operator[](size_t i) const {
  require(has(i), "input ", i, " is missing");
  return inputs[i];
}

int64_t Call::integer(const std::string& key, int64_t fallback) const {
  return node.get(key, fallback);
}

// ONNX holds float attributes in 32 bits, their defaults included.
double Call::real(const std::string& key, double fallback) const {
  return node.get<double>(key, static_cast<float>(fallback));
}

std::string Call::word(const std::string& key, const std::string& fallback) const {
  return node.get(key, fallback);
}

Ints Call::list(const std::string& key, size_t i) const {
  return has(i) ? inputs[i].data.ints() : node.get(key, Ints());
}

Value Call::op(const std::string& name, const Values& operands, Attributes attributes) const {
  constexpr int64_t kNewest = 1000;
  Node inner;
  inner.op = name;
  inner.opset = kNewest;
  inner.outputs = {"result"};
  inner.attributes = std::move(attributes);
  const auto found = operators().find(name);
  if (found == operators().end()) throw Unsupported(text("the reference lacks ", name));
  const Value result = found->second(Call{inner, operands, arithmetic}).front();
  return arithmetic.emulation.round_steps ? arithmetic.rounded(result) : result;
}

Value Call::constant(double x, const Value& like) const {
  if (!is_float(like.type)) return arithmetic.exact(Tensor::scalar(like.type, x));
  Arithmetic inside = arithmetic;
  inside.emulation.round_nodes = arithmetic.emulation.round_steps;
  return inside.stored(Tensor::scalar(DType::float64, x), like.type);
}

Value Call::constant(const Ints& values) const { return arithmetic.exact(Tensor::list(values)); }

}  // namespace layerdiff
