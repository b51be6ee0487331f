#include "diagnosis/judge/layer_format.h"

#include <algorithm>
#include <utility>

#include "comparators/metrics.h"
#include "diagnosis/align/format_votes.h"
#include "diagnosis/judge/variants/second_copy.h"

namespace layerdiff {
namespace {

/// While it lives, the replayer takes each tensor's format from the graph.
class AsDeclared {
 public:
  explicit AsDeclared(Replayer& replayer)
      : formats_(replayer.arithmetic.formats), storage_(std::exchange(formats_.storage, nullptr)) {}
  AsDeclared(const AsDeclared&) = delete;
  AsDeclared& operator=(const AsDeclared&) = delete;
  ~AsDeclared() { formats_.storage = storage_; }

 private:
  Formats& formats_;
  const Format* storage_;
};

/// The layer's float inputs and constants, rounded to the narrow format.
Alteration rounded_operands(const Replayer& replayer, const Layer& layer) {
  const Arithmetic how = replayer.arithmetic.untracked();
  const TensorMap& constants = replayer.graph.constants();
  Alteration rounded;
  const auto add = [&](const std::string& name, const Value& value) {
    if (is_float(value.type)) rounded.values[name] = how.rounded(value);
  };
  for (const std::string& name : layer.inputs) add(name, replayer.input(layer, name, how));
  for (const size_t id : layer.nodes) {
    const Node& node = replayer.graph.node(id);
    if (node.op == "Constant")
      add(node.outputs[0], replayer.interpreter.run(node, {}, how).front());
    for (const std::string& name : node.inputs) {
      const auto constant = constants.find(name);
      if (constant != constants.end() && constant->second) add(name, how.exact(constant->second));
    }
  }
  return rounded;
}

/// Whether rounding some of the kernel's operands brings its squared error below `wanted`.
bool rounding_explains(const Replayer& replayer, const Layer& kernel, const Tensor& actual,
                       double wanted) {
  constexpr size_t kMostTriedSingly = 8;  // Each costs a replay.
  const auto error_with = [&](const Alteration& alteration) {
    const Arithmetic how = replayer.arithmetic.untracked();
    return mse(compare(replayer.replay(kernel, how, alteration).data, actual));
  };
  const Alteration all = rounded_operands(replayer, kernel);
  if (error_with(all) < wanted) return true;
  if (all.values.size() > kMostTriedSingly) return false;
  Alteration chosen;
  double least = error_with(chosen);
  for (const auto& [name, value] : all.values) {
    chosen.values[name] = value;
    const double error = error_with(chosen);
    if (error < wanted) return true;
    if (error >= least) chosen.values.erase(name);
    least = std::min(least, error);
  }
  return false;
}

/// Whether the error is what the narrow format does, although the tap has more digits than that.
/// `expected` has the allowance of the declared format.
bool shows_narrow_format(const Replayer& replayer, const Layer& layer, const Value& expected,
                         const Tensor& actual) {
  constexpr double kMostLeft = 0.5;  // Chosen: a share of the squared error.
  const double wanted = kMostLeft * mse(compare(expected.data, actual));
  if (rounding_explains(replayer, layer, actual, wanted)) return true;
  if (has_inner_results(replayer.graph, layer)) {
    Arithmetic emulated = replayer.arithmetic.untracked();
    emulated.emulation = {.round_nodes = true, .round_steps = true};
    const Texture noise = texture_of(expected, replayer.replay(layer, emulated).data);
    if (texture_of(expected, actual).is_like(noise, actual.size())) return true;
  }
  try {
    return std::ranges::any_of(enclosing_layers(replayer, layer), [&](const Layer& kernel) {
      return rounding_explains(replayer, kernel, actual, wanted);
    });
  } catch (const Unsupported&) {
    return false;
  }
}

}  // namespace

Judgement in_own_format(Replayer& replayer, const Layer& layer, const Tensor& actual,
                        const Judgement& narrow) {
  const Format* storage = replayer.arithmetic.formats.storage;
  const Value& value = narrow.expected;
  if (storage == nullptr || narrow.status > Status::remark || !is_float(value.type) || value.step ||
      format_of(value.type).unit >= storage->unit || lies_on(*storage, actual))
    return narrow;

  Judgement declared;
  {
    const AsDeclared scope(replayer);
    declared.expected = replayer.replay(layer, replayer.arithmetic);
    declared.excess = excess_of(declared.expected, actual, replayer.arithmetic);
  }
  if (declared.excess.score() > kClearlyFine) {
    if (shows_narrow_format(replayer, layer, declared.expected, actual)) return narrow;
    const AsDeclared scope(replayer);
    declared = judge_layer(replayer, layer, declared.expected, actual);
  }
  declared.as_declared = true;
  // Its consumers may still have read a copy in the narrow format.
  declared.excess.exact = false;
  return declared;
}

bool has_inner_results(const Graph& graph, const Layer& layer) {
  static const NameSet kComposite{"Attention", "Einsum",     "GRU",  "LSTM",       "RNN", "Softmax",
                                  "Resize",    "LogSoftmax", "STFT", "GridSample", "DFT"};
  const auto computes = [&](size_t id) { return graph.node(id).op != "Constant"; };
  const Node& last = graph.node(layer.nodes.back());
  return std::ranges::count_if(layer.nodes, computes) > 1 || !last.domain.empty() ||
         !last.graphs.empty() || last.op.ends_with("Normalization") || kComposite.contains(last.op);
}

Replayer replayer_for(Replayer replayer, const Judgement& judgement) {
  if (judgement.as_declared) replayer.arithmetic.formats.storage = nullptr;
  return replayer;
}

}  // namespace layerdiff
