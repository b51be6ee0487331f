// RNN, GRU and LSTM, step by step as their specifications write them.

#include <algorithm>

#include "ops/integer_products.h"
#include "ops/movement.h"
#include "ops/registry.h"

namespace layerdiff {
namespace {

struct Activation {
  std::string op;
  Attributes attributes;
};

/// Each function takes the next alpha and beta, if it has such parameters.
std::vector<Activation> activations_of(const Call& c, const Names& defaults, int64_t directions) {
  static const std::map<std::string, int> kParameters{{"LeakyRelu", 1}, {"ThresholdedRelu", 1},
                                                      {"Elu", 1},       {"HardSigmoid", 2},
                                                      {"Affine", 2},    {"ScaledTanh", 2}};
  Names names = c.node.get("activations", Names());
  if (names.empty()) {
    for (int64_t d = 0; d < directions; ++d)
      names.insert(names.end(), defaults.begin(), defaults.end());
  }
  require(std::ssize(names) >= directions * std::ssize(defaults), "too few activations");
  std::array values{c.node.get("activation_alpha", std::vector<double>()),
                    c.node.get("activation_beta", std::vector<double>())};
  std::vector<Activation> found;
  for (const std::string& name : names) {
    Activation& activation = found.emplace_back(Activation{name, {}});
    for (int k = 0; kParameters.contains(name) && k < kParameters.at(name) && !values[k].empty();
         ++k) {
      activation.attributes[k == 0 ? "alpha" : "beta"] = values[k].front();
      values[k].erase(values[k].begin());
    }
  }
  return found;
}

/// DynamicQuantizeLSTM holds its weights as transposed codes. Their encodings are its last inputs.
bool has_coded_weights(const Call& c) { return c.node.op == "DynamicQuantizeLSTM"; }
constexpr size_t kInputEncoding = 8;
constexpr size_t kStateEncoding = 10;

bool is_lstm(const Call& c) { return c.node.op.ends_with("LSTM"); }
int64_t hidden_size(const Call& c) { return c[2].dim(has_coded_weights(c) ? 1 : 2); }

/// One direction of one operator.
class Cell {
 public:
  Cell(const Call& c, int64_t direction, std::vector<Activation> activations)
      : c_(c),
        activations_(std::move(activations)),
        direction_(direction),
        hidden_(hidden_size(c)),
        w_(has_coded_weights(c) ? own(1) : transposed(own(1), {1, 0})),
        r_(has_coded_weights(c) ? own(2) : transposed(own(2), {1, 0})) {
    if (!c.has(3)) return;
    require(c[3].dim(1) == 2 * w_.dim(1), "the bias does not fit the weights");
    w_bias_ = sliced(own(3), 0, 0, w_.dim(1));
    r_bias_ = sliced(own(3), 0, w_.dim(1), 2 * w_.dim(1));
  }

  /// What the inputs add to the gates, as [steps, batch, gates].
  [[nodiscard]] Value project(const Value& x) const {
    const Value rows = reshaped(x, {x.dim(0) * x.dim(1), x.dim(2)});
    const Value y = has_coded_weights(c_) ? coded_affine(rows, w_, kInputEncoding, w_bias_)
                                          : c_.op("Gemm", {rows, w_, w_bias_});
    return reshaped(y, {x.dim(0), x.dim(1), w_.dim(1)});
  }

  /// The next hidden state, and for an LSTM the next cell state.
  [[nodiscard]] Values step(const Value& from_x, const Values& state) const {
    const Value from_h = has_coded_weights(c_) ? coded_affine(state[0], r_, kStateEncoding, r_bias_)
                                               : c_.op("Gemm", {state[0], r_, r_bias_});
    const Value sums = add(from_x, from_h);
    if (c_.node.op == "RNN") return {activate(0, sums)};
    return c_.node.op == "GRU" ? gru(from_x, from_h, sums, state[0]) : lstm(sums, state[1]);
  }

 private:
  [[nodiscard]] Value own(size_t input) const {
    return c_.op("Gather", {c_[input], reshaped(c_.constant({direction_}), {})});
  }
  /// The kernel codes all inputs at once, and the state at each step. Which rows share a range is
  /// not known if the kernel's threads split a batch, or if it leaves out the ends of sequences.
  [[nodiscard]] Value coded_affine(const Value& x, const Value& codes, size_t encoding,
                                   const Value& bias) const {
    const Coded weights{codes, own(encoding), own(encoding + 1)};
    const Coded rounded = dynamically_coded(c_, x);
    const bool cut_short =
        c_.has(4) && std::ranges::count(c_[4].data.ints(), c_[0].dim(0)) < c_[4].data.size();
    const bool split = encoding == kStateEncoding && x.dim(0) > 1;
    Value y;
    if (cut_short || split) {
      const Value real =
          c_.op("DequantizeLinear", {weights.codes, weights.scale, weights.zero_point});
      y = c_.op("MatMul", {with_rounding_noise(c_, x, rounded.scale), real});
    } else {
      y = coded_product(c_, rounded, weights);
    }
    return bias ? add(y, bias) : y;
  }
  [[nodiscard]] Value gate(const Value& x, int64_t i) const {
    require((i + 1) * hidden_ <= x.dim(-1), "the weights have too few gates");
    return sliced(x, x.rank() - 1, i * hidden_, (i + 1) * hidden_);
  }
  [[nodiscard]] Value add(const Value& a, const Value& b) const { return c_.op("Add", {a, b}); }
  [[nodiscard]] Value mul(const Value& a, const Value& b) const { return c_.op("Mul", {a, b}); }
  [[nodiscard]] Value rest(const Value& x) const { return c_.op("Sub", {c_.constant(1, x), x}); }

  [[nodiscard]] Value activate(size_t which, Value x, bool clipped = true) const {
    if (clipped && c_.node.has("clip"))
      x = c_.op("Clip",
                {x, c_.constant(-c_.real("clip", 0), x), c_.constant(c_.real("clip", 0), x)});
    const auto& [op, attributes] = activations_[which];
    const auto parameter = [&](const char* name, double fallback) {
      return c_.constant(Node{.attributes = activations_[which].attributes}.get(name, fallback), x);
    };
    if (op == "Affine") return add(mul(x, parameter("alpha", 1)), parameter("beta", 0));
    if (op == "ScaledTanh")
      return mul(parameter("alpha", 1), c_.op("Tanh", {mul(x, parameter("beta", 1))}));
    return c_.op(op, {x}, attributes);
  }

  [[nodiscard]] Values gru(const Value& from_x, const Value& from_h, const Value& sums,
                           const Value& h) const {
    const Value z = activate(0, gate(sums, 0));
    const Value r = activate(0, gate(sums, 1));
    const Value remembered =
        c_.integer("linear_before_reset", 0) != 0
            ? mul(r, gate(from_h, 2))
            : c_.op("Gemm", {mul(r, h), gate(r_, 2), r_bias_ ? gate(r_bias_, 2) : Value()});
    return {add(mul(rest(z), activate(1, add(gate(from_x, 2), remembered))), mul(z, h))};
  }

  [[nodiscard]] Values lstm(const Value& sums, const Value& cell) const {
    const auto peeping = [&](int64_t i, const Value& seen) {
      return activate(0,
                      c_.has(7) ? add(gate(sums, i), mul(gate(own(7), i), seen)) : gate(sums, i));
    };
    const Value input = peeping(0, cell);
    const Value forget = c_.integer("input_forget", 0) != 0 ? rest(input) : peeping(2, cell);
    const Value next = add(mul(forget, cell), mul(input, activate(1, gate(sums, 3))));
    return {mul(peeping(1, next), activate(2, next, false)), next};
  }

  const Call& c_;
  std::vector<Activation> activations_;
  int64_t direction_;
  int64_t hidden_;
  Value w_;
  Value r_;
  Value w_bias_;
  Value r_bias_;
};

Values recur(const Call& c, const Names& defaults) {
  require(c[0].rank() == 3 && c[1].rank() == 3 && c[2].rank() == 3, "X, W and R must have rank 3");
  const bool batch_first = c.integer("layout", 0) != 0;
  const auto swapped = [&](const Value& x) { return batch_first ? transposed(x, {1, 0, 2}) : x; };
  const Value x = swapped(c[0]);
  const int64_t steps = x.dim(0);
  const Shape shape{x.dim(1), hidden_size(c)};
  const std::string way = c.word("direction", "forward");
  const int64_t directions = way == "bidirectional" ? 2 : 1;
  const std::vector<Activation> activations = activations_of(c, defaults, directions);
  const auto per_direction = std::ssize(defaults);
  const Value zeros = c.arithmetic.exact(Tensor::zeros(x.type, shape));
  const auto row = [&](const Value& all, int64_t i) {
    return c.op("Gather", {all, reshaped(c.constant({i}), {})});
  };
  require(steps > 0, "the sequence is empty");

  std::vector<Values> results(is_lstm(c) ? 3 : 2);
  for (int64_t d = 0; d < directions; ++d) {
    const auto first = activations.begin() + d * per_direction;
    const Cell cell(c, d, {first, first + per_direction});
    Values state;
    for (size_t i = 5; i < 4 + results.size(); ++i)
      state.push_back(c.has(i) ? row(swapped(c[i]), d) : zeros);
    const Value projected = cell.project(x);
    Values hidden(steps);
    for (int64_t n = 0; n < steps; ++n) {
      const int64_t t = d == 1 || way == "reverse" ? steps - 1 - n : n;
      const Values next = cell.step(row(projected, t), state);
      // Past the end of its sequence, a row keeps its state and gives zeros.
      const Value live = c.has(4) ? c.op("Greater", {reshaped(c[4], {shape[0], 1}),
                                                     c.constant(static_cast<double>(t), c[4])})
                                  : Value();
      const auto unless_over = [&](const Value& a, const Value& b) {
        return live ? c.op("Where", {live, a, b}) : a;
      };
      hidden[t] = unless_over(next[0], zeros);
      for (size_t i = 0; i < state.size(); ++i) state[i] = unless_over(next[i], state[i]);
    }
    results[0].push_back(stacked(hidden, 0));
    for (size_t i = 0; i < state.size(); ++i) results[i + 1].push_back(state[i]);
  }
  const Value y = stacked(results[0], 1);
  Values outputs{batch_first ? transposed(y, {2, 0, 1, 3}) : y};
  for (size_t i = 1; i < results.size(); ++i) outputs.push_back(swapped(stacked(results[i], 0)));
  return outputs;
}

}  // namespace

void add_recurrent(Registry& ops) {
  ops["RNN"] = [](const Call& c) { return recur(c, {"Tanh"}); };
  ops["GRU"] = [](const Call& c) { return recur(c, {"Sigmoid", "Tanh"}); };
  ops["LSTM"] = ops["com.microsoft.DynamicQuantizeLSTM"] = [](const Call& c) {
    return recur(c, {"Sigmoid", "Tanh", "Tanh"});
  };
}

}  // namespace layerdiff
