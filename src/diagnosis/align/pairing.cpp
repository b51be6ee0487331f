#include "diagnosis/align/pairing.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "diagnosis/align/bridge.h"
#include "graph/quantisers.h"

namespace layerdiff {
namespace {

/// A product with weights, and the nodes after it that a target may have folded into it.
struct Product {
  std::string operand;
  Names results;
};

/// Whether the node has only one input that depends on the graph's inputs.
bool is_unary(const Graph& graph, const Node& node) {
  const auto varies = [&](const std::string& name) {
    return !name.empty() && !graph.is_static(name);
  };
  return std::ranges::count_if(node.inputs, varies) == 1;
}

/// Its bias may seem to vary: PyTorch gives a missing one as zeros of the data's type.
bool has_weights(const Graph& graph, const Node& node) {
  static const NameSet kOps{"Conv", "ConvTranspose", "Gemm", "MatMul"};
  return kOps.contains(node.op) && node.inputs.size() > 1 && !graph.is_static(node.inputs[0]) &&
         graph.is_static(node.inputs[1]);
}

/// What the target feeds a product. A dynamic quantiser is a part of its kernel.
std::string operand_of(const Graph& graph, const Node& product) {
  const auto maker = graph.producer(product.inputs[0]);
  const auto quantiser = maker ? dynamic_quantiser_of(graph, graph.node(*maker)) : std::nullopt;
  return (quantiser ? graph.node(*quantiser) : product).inputs[0];
}

/// The tensors that every target has, so that one that is like them is not so by chance.
NameSet surely_held(const Graph& graph) {
  NameSet held;
  for (const Node& node : graph.nodes()) {
    if (is_dequantiser(node)) held.insert(node.outputs[0]);
    if (has_weights(graph, node)) held.insert(operand_of(graph, node));
  }
  return held;
}

/// By the last of their results.
std::map<std::string, Product> products_of(const Graph& graph) {
  constexpr size_t kMostResults = 4;  // Chosen: a bias, a normalisation and an activation follow.
  std::map<std::string, Product> products;
  for (const Node& node : graph.nodes()) {
    if (!has_weights(graph, node)) continue;
    Names results{node.outputs[0]};
    while (results.size() < kMostResults && !graph.consumers(results.back()).empty()) {
      const Node& next = graph.node(graph.consumers(results.back()).front());
      if (!is_unary(graph, next) || has_weights(graph, next)) break;
      results.push_back(next.outputs[0]);
    }
    products[results.back()] = {operand_of(graph, node), results};
  }
  return products;
}

/// Goes through the model in order, and collects the candidates that each tensor is like.
class Search {
 public:
  Search(const Interpreter& interpreter, const Graph& graph, const TensorMap& inputs,
         const Candidates& candidates, const NameMap& known)
      : model_(interpreter, graph, inputs, candidates, known),
        run_(interpreter, graph, inputs),
        settled_(model_.pairs()),
        surely_held_(surely_held(graph)) {
    const std::map<std::string, Product> products = products_of(graph);
    for (const std::string& name : graph.computed()) {
      look_up(name, run_.value_of(name).data);
      if (products.contains(name) && is_lost(products.at(name))) find_again(products.at(name));
    }
  }

  /// Each candidate goes to the tensor that it is most like, and of equal ones to the earliest.
  [[nodiscard]] Pairs assigned() const {
    std::vector<std::pair<std::string, Partner>> offers;
    for (const std::string& name : model_.graph.computed()) {
      if (!alike_.contains(name)) continue;
      for (const Partner& partner : alike_.at(name)) offers.emplace_back(name, partner);
    }
    std::ranges::stable_sort(offers, is_better, &std::pair<std::string, Partner>::second);
    Pairs pairs = settled_;
    std::set<size_t> taken;
    for (const auto& [name, partner] : pairs) taken.insert(partner.position);
    for (const auto& [name, partner] : offers) {
      if (!pairs.contains(name) && taken.insert(partner.position).second) pairs[name] = partner;
    }
    return pairs;
  }

 private:
  void look_up(const std::string& name, const Tensor& value) {
    if (settled_.contains(name) || !model_.is_pairable(name)) return;
    const Graph& graph = model_.graph;
    std::vector<Partner> partners = model_.candidates.within(kAlike, value);
    // Another layout is what a node that rearranges is there for.
    if (graph.is_output(name) || only_rearranges(graph.node(graph.producer(name).value_or(0))))
      std::erase_if(partners, [](const Partner& partner) { return partner.layout.has_value(); });
    if (!partners.empty()) {
      model_.add(name, partners.front());
      if (surely_held_.contains(name)) follow(name);
    }
    alike_[name] = std::move(partners);
  }

  [[nodiscard]] bool is_lost(const Product& product) const {
    return std::ranges::none_of(product.results, [&](const std::string& name) {
      return model_.pairs().contains(name) && !model_.graph.is_output(name);
    });
  }

  /// Pairs the product's operand, and goes on from the target's value of it.
  void find_again(const Product& product) {
    // Chosen. A target whose tensors are all in some unknown form would cost many runs.
    constexpr int kMostFailures = 4;
    if (model_.graph.is_input(product.operand) || failures_ >= kMostFailures) return;
    if (!model_.pairs().contains(product.operand)) {
      if (!pair_by_weights(model_, product.operand, product.results)) {
        ++failures_;
        return;
      }
      failures_ = 0;
      settle(product.operand);
      for (const std::string& name : pair_up_to_fault(model_, product.operand, kAlike))
        settle(name);
    }
    TensorMap values = model_.compute(product.results.back());
    for (const std::string& name : product.results) {
      if (!values[name]) return;
      run_.replace(name, Arithmetic().exact(values[name]));
      look_up(name, values[name]);
    }
  }

  /// Later nodes read the target's value, so that errors do not add up.
  void follow(const std::string& name) {
    run_.replace(name, Arithmetic().exact(model_.candidates.read(model_.pairs().at(name))));
  }

  /// Keeps a pair whose values differ.
  void settle(const std::string& name) {
    settled_[name] = model_.pairs().at(name);
    follow(name);
  }

  PairedModel model_;  ///< Each tensor has its closest candidate for now, even a taken one.
  Run run_;
  Pairs settled_;
  NameSet surely_held_;
  std::map<std::string, std::vector<Partner>> alike_;
  int failures_ = 0;
};

/// If a tensor's partner does not come after that of one above it: the worse of the two pairs.
std::optional<std::string> out_of_order(const Graph& graph, const Pairs& pairs,
                                        const NameMap& known) {
  const auto position = [&](const std::string& name) { return pairs.at(name).position; };
  NameMap latest;  // For each tensor, that of the pairs down to it whose partner comes last.
  for (const Node& node : graph.nodes()) {
    std::string above;
    for (const std::string& input : node.inputs) {
      if (latest.contains(input) && (above.empty() || position(latest[input]) > position(above)))
        above = latest[input];
    }
    for (const std::string& name : node.outputs) {
      const bool is_paired = pairs.contains(name);
      if (is_paired || !above.empty()) latest[name] = is_paired ? name : above;
      if (!is_paired || above.empty() || position(name) > position(above)) continue;
      const bool keeps_above = known.contains(above) || is_better(pairs.at(above), pairs.at(name));
      if (!known.contains(name) && keeps_above) return name;
      if (!known.contains(above)) return above;
    }
  }
  return std::nullopt;
}

/// A fault's own tensor may be unlike its partner, and so unpaired, while one below it is alike
/// again. Such layers stand out from the others, whose distance is the target's noise.
void narrow_faults(PairedModel& model) {
  constexpr double kAboveNoise = 100;  // Chosen: 20 dB.
  std::vector<std::pair<double, std::string>> layers;
  for (const auto& [name, partner] : model.pairs()) {
    if (model.layer_of(name).nodes.size() > 1) layers.emplace_back(model.own_distance(name), name);
  }
  if (layers.empty()) return;
  std::ranges::sort(layers);
  const double usual = layers.size() > 2 ? layers[layers.size() / 4].first : 0;
  const double noise = std::clamp(kAboveNoise * usual, kSame, kAlike);
  // Chosen, since each costs many replays. A layer that is left out is only reported more widely.
  constexpr size_t kMostNarrowed = 32;
  for (const auto& [apart, name] : layers | std::views::reverse | std::views::take(kMostNarrowed)) {
    if (apart >= noise) pair_up_to_fault(model, name, noise);
  }
}

}  // namespace

Pairs pair_by_values(const Interpreter& interpreter, const Graph& graph, const TensorMap& inputs,
                     const Candidates& candidates, const NameMap& known) {
  Pairs pairs = Search(interpreter, graph, inputs, candidates, known).assigned();
  while (const auto name = out_of_order(graph, pairs, known)) pairs.erase(*name);
  PairedModel model(interpreter, graph, inputs, candidates, {});
  for (const auto& [name, partner] : pairs) model.add(name, partner);
  narrow_faults(model);
  pairs = model.pairs();
  std::erase_if(pairs, [&](const auto& pair) { return known.contains(pair.first); });
  return pairs;
}

}  // namespace layerdiff
