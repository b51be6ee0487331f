#include "diagnosis/judge/variants/second_copy.h"

#include <algorithm>

#include "comparators/metrics.h"

namespace layerdiff {
namespace {

/// Whether the kernel is a function of one tensor that it reads twice or more, with no product: a
/// gate or a normalisation that is spelt out.
bool is_spelt_out_function(const Graph& graph, const Layer& kernel) {
  if (kernel.inputs.size() != 1 || any_node(graph, kernel, multiplies)) return false;
  const auto inside = [&](size_t id) { return std::ranges::binary_search(kernel.nodes, id); };
  return std::ranges::count_if(graph.consumers(kernel.inputs[0]), inside) > 1;
}

/// A result that is no larger than its own allowance can show none.
bool shows_gain(const Attempt& attempt, const Value& whole) {
  // Chosen: of the squared error. Where a few elements hold most of it, less can be chance.
  constexpr double kNearlyAll = 0.9;
  const bool drowned = whole.allowance &&
                       largest_finite(whole.data) < kElementLimit * largest_finite(whole.allowance);
  return !drowned && texture_of(attempt.expected, attempt.actual).gain >= kNearlyAll;
}

/// The layers that have the tapped `tensor` among their inputs.
std::vector<Layer> readers_of(const Replayer& replayer, const std::string& tensor) {
  const NameSet& cuts = replayer.taps.tensors();
  std::vector<Layer> readers;
  NameSet visited;
  Names pending{tensor};
  while (!pending.empty()) {
    const std::string above = pending.back();
    pending.pop_back();
    for (const size_t id : replayer.graph.consumers(above)) {
      for (const std::string& name : replayer.graph.node(id).outputs) {
        if (name.empty() || !visited.insert(name).second) continue;
        if (cuts.contains(name)) {
          readers.push_back(layer_above(replayer.graph, name, cuts));
        } else {
          pending.push_back(name);
        }
      }
    }
  }
  return readers;
}

}  // namespace

std::vector<Layer> enclosing_layers(const Replayer& replayer, const Layer& layer) {
  // The longest fusion that runtimes make is an attention block: about a dozen nodes, with one
  // product besides the last.
  constexpr size_t kMostSwallowed = 16;
  constexpr int64_t kMostProducts = 2;
  const Graph& graph = replayer.graph;
  const size_t batch = replayer.taps.batch_of(layer.nodes.back());
  const auto products = [&](const Layer& kernel) {
    return std::ranges::count_if(kernel.nodes,
                                 [&](size_t id) { return multiplies(graph.node(id)); });
  };
  const int64_t most_products = std::min(products(layer), kMostProducts - 1) + 1;

  NameSet swallowed;
  const auto is_cut = [&](const std::string& name) {
    return replayer.taps.tensors().contains(name) && !swallowed.contains(name);
  };
  std::vector<Layer> kernels;
  Layer kernel = layer;
  while (kernels.size() < kMostSwallowed && !kernel.inputs.empty()) {
    // Taking the latest input each time passes through every region that has one way out.
    const std::string latest = std::ranges::max(
        kernel.inputs, {}, [&](const std::string& name) { return graph.producer(name); });
    const std::optional<size_t> producer = graph.producer(latest);
    if (!producer || replayer.taps.batch_of(*producer) != batch) break;
    swallowed.insert(latest);
    kernel = layer_cut_where(graph, layer.tensor, is_cut);
    if (products(kernel) > most_products) break;
    kernels.push_back(kernel);
  }
  return kernels;
}

// A larger kernel has a larger allowance, which could hide a fault of the layer. But such a fault
// is no closer to the larger kernel's result than to the layer's, and a second copy is.
std::optional<Fit> as_one_kernel(const Attempt& attempt) {
  constexpr double kCloser = 0.9;  // Chosen: the share of the squared error that may be left.
  const Replayer& replayer = attempt.replayer;
  const double own_error = mse(compare(attempt.expected.data, attempt.actual));
  try {
    for (const Layer& kernel : enclosing_layers(replayer, attempt.layer)) {
      const Tensor result = replayer.replay(kernel, attempt.plain.untracked()).data;
      const bool closer = mse(compare(result, attempt.actual)) < kCloser * own_error;
      // In 16 bits, the allowance of even a small function could hide a fault that matters.
      if (!closer && (attempt.narrow || !is_spelt_out_function(replayer.graph, kernel))) continue;
      const Value expected = with_slack(replayer.replay(kernel, attempt.plain), attempt.slack);
      // Such a function cancels, so a correct copy need not be closer. It shows no gain, though.
      if (!closer && shows_gain(attempt, expected)) continue;
      const Excess excess = excess_of(expected, attempt.actual, attempt.plain);
      if (excess.passes() && excess.unjudged == attempt.excess.unjudged) return Fit{excess};
    }
  } catch (const Unsupported&) {  // NOLINT(bugprone-empty-catch): nor can a larger one be computed.
  }
  return std::nullopt;
}

// A real fault reaches the readers, which then agree with the tap. So every reader must pass with
// the right values, and one of them must be far from what the tap would have given it.
std::optional<Fit> as_false_tap(const Attempt& attempt) {
  constexpr double kFarCloser = 0.01;  // Chosen: the share of the squared error that may be left.
  const Replayer& replayer = attempt.replayer;
  const size_t batch = replayer.taps.batch_of(attempt.layer.nodes.back());
  Alteration right;
  right.values[attempt.layer.tensor] = attempt.expected;
  std::optional<Fit> fit;
  try {
    for (const Layer& reader : readers_of(replayer, attempt.layer.tensor)) {
      if (replayer.taps.batch_of(reader.nodes.back()) != batch) return std::nullopt;
      const Tensor actual = replayer.actual(reader);
      const Value expected = replayer.replay(reader, attempt.plain, right);
      const Excess excess = excess_of(expected, actual, attempt.plain);
      if (!excess.passes() || excess.unjudged > 0) return std::nullopt;
      const Tensor from_tap = replayer.replay(reader, attempt.plain.untracked()).data;
      if (mse(compare(expected.data, actual)) < kFarCloser * mse(compare(from_tap, actual)))
        fit = Fit{excess};
    }
  } catch (const Unsupported&) {
    return std::nullopt;
  }
  return fit;
}

}  // namespace layerdiff
