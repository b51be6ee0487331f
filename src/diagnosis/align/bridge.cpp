#include "diagnosis/align/bridge.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "diagnosis/acquire/tap_choice.h"
#include "diagnosis/align/layouts.h"
#include "graph/quantisers.h"

namespace layerdiff {

PairedModel::PairedModel(const Interpreter& interpreter, const Graph& graph,
                         const TensorMap& inputs, const Candidates& candidates,
                         const NameMap& known)
    : graph(graph), candidates(candidates), interpreter_(interpreter), inputs_(inputs) {
  // The target holds what a quantiser gives, and not what it reads. Of a dynamic one, which is a
  // part of the next kernel, it holds only what it reads.
  NameSet reals;
  for (const Node& node : graph.nodes()) {
    if (!is_quantiser(node) && !dynamic_quantiser_of(graph, node) &&
        !graph.is_static(node.outputs[0]))
      reals.insert(node.outputs.begin(), node.outputs.end());
  }
  pairable_ = outside_units(graph, reals);
  std::map<std::string, size_t> positions;
  for (const std::string& name : candidates.names()) positions.emplace(name, positions.size());
  for (const auto& [ours, theirs] : known) add(ours, {.position = positions.at(theirs)});
}

void PairedModel::add(const std::string& tensor, const Partner& partner) {
  remove(tensor);
  pairs_[tensor] = partner;
  paired_.insert(tensor);
  taken_.insert(partner.position);
}

void PairedModel::remove(const std::string& tensor) {
  if (paired_.erase(tensor) > 0)
    taken_.erase(taken_.find(pairs_.extract(tensor).mapped().position));
}

bool PairedModel::is_taken(const Partner& partner) const {
  return taken_.contains(partner.position);
}

Layer PairedModel::layer_of(const std::string& tensor) const {
  return layer_above(graph, tensor, paired_);
}

TensorMap PairedModel::compute(const std::string& tensor) const {
  const Layer layer = layer_of(tensor);
  const Arithmetic exact;
  Frame frame(graph, exact);
  TensorMap results;
  for (const std::string& name : layer.inputs) {
    const Tensor given = graph.is_input(name) ? inputs_.at(name) : candidates.read(pairs_.at(name));
    if (given) frame.set(name, exact.exact(given));
  }
  try {
    for (const size_t id : layer.nodes) {
      const Node& node = graph.node(id);
      frame.set_outputs(node, interpreter_.run(node, frame.inputs_of(node), exact));
      for (const std::string& name : node.outputs) results[name] = frame.find(name).data;
    }
  } catch (const InputError&) {   // NOLINT(bugprone-empty-catch): a false pair may not fit.
  } catch (const Unsupported&) {  // NOLINT(bugprone-empty-catch): the rest stays absent.
  }
  return results;
}

double PairedModel::own_distance(const std::string& tensor) const {
  return distance(compute(tensor)[tensor], candidates.read(pairs_.at(tensor)));
}

bool only_rearranges(const Node& node) {
  static const NameSet kOps{"Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Identity"};
  return kOps.contains(node.op);
}

namespace {

/// Pairs that may hold together.
using Guess = std::vector<std::pair<std::string, Partner>>;

/// While it lives, the model has the pairs of a guess.
class Supposing {
 public:
  Supposing(PairedModel& model, Guess guess) : model_(model), guess_(std::move(guess)) {
    for (const auto& [tensor, partner] : guess_) model_.add(tensor, partner);
  }
  Supposing(const Supposing&) = delete;
  Supposing& operator=(const Supposing&) = delete;
  ~Supposing() {
    for (const auto& [tensor, partner] : guess_) model_.remove(tensor);
  }

 private:
  PairedModel& model_;
  Guess guess_;
};

/// The free candidates for a tensor of `layer` that come after all of the layer's inputs began, and
/// before `end`. Most faults leave some likeness, so the most alike come first.
std::vector<Partner> free_partners(const PairedModel& model, const Layer& layer, const Tensor& ours,
                                   size_t end) {
  std::optional<size_t> begin;
  for (const std::string& name : layer.inputs) {
    if (!model.graph.is_input(name))
      begin = std::min(begin.value_or(end), model.pairs().at(name).position);
  }
  std::vector<Partner> partners = model.candidates.within(kInfinity, ours);
  std::erase_if(partners, [&](const Partner& partner) {
    return model.is_taken(partner) || partner.position < begin || partner.position >= end;
  });
  return partners;
}

/// The first few of `partners`, and then the first few by `order`.
template <class Order>
std::vector<Partner> shortlist(std::vector<Partner> partners, size_t alike, size_t near,
                               const Order& order) {
  if (partners.size() <= alike + near) return partners;
  std::ranges::stable_sort(partners | std::views::drop(alike), order, &Partner::position);
  partners.resize(alike + near);
  return partners;
}

/// The best guess so far, by its distance.
struct Best {
  Guess guess;
  double distance = kAlike;

  /// Returns whether the search is over.
  bool offer(const Guess& other, double other_distance) {
    if (other_distance < distance) *this = {other, other_distance};
    return distance < kSame;
  }
};

/// The guess about one or two tensors inside the layer of `tensor` that brings it closest to its
/// partner, and closer than `limit`.
Guess best_inside(PairedModel& model, const std::string& tensor, double limit) {
  // All chosen. Each guess costs a replay of the layer. The nodes are counted from its end.
  constexpr size_t kMostNodes = 96;
  constexpr size_t kMostAlike = 3;
  constexpr size_t kMostNear = 3;
  constexpr size_t kMostCoupled = 24;
  const Layer layer = model.layer_of(tensor);
  const size_t end = model.pairs().at(tensor).position;
  TensorMap values = model.compute(tensor);
  Best best{.distance = limit};
  const auto ends_search = [&](const Guess& guess) {
    const Supposing supposing(model, guess);
    return best.offer(guess, model.own_distance(tensor));
  };

  // Where several tensors hold the same values, the one that was computed is the one to blame.
  NodeIds nodes(layer.nodes.rbegin(), layer.nodes.rend());
  nodes.resize(std::min(nodes.size(), kMostNodes));
  std::ranges::stable_partition(nodes,
                                [&](size_t id) { return !only_rearranges(model.graph.node(id)); });
  Guess likeliest;
  for (const size_t id : nodes) {
    for (const std::string& name : model.graph.node(id).outputs) {
      if (model.pairs().contains(name) || !model.is_pairable(name)) continue;
      const std::vector<Partner> partners = shortlist(
          free_partners(model, layer, values[name], end), kMostAlike, kMostNear, std::greater());
      if (!partners.empty()) likeliest.emplace_back(name, partners.front());
      for (const Partner& partner : partners) {
        if (ends_search({{name, partner}})) return best.guess;
      }
    }
  }
  if (!best.guess.empty()) return best.guess;

  // Both operands of a node may be wrong, such as the queries and the keys.
  likeliest.resize(std::min(likeliest.size(), kMostCoupled));
  for (size_t second = 1; second < likeliest.size(); ++second) {
    for (size_t first = 0; first < second; ++first) {
      if (likeliest[first].second.position == likeliest[second].second.position) continue;
      if (ends_search({likeliest[first], likeliest[second]})) return best.guess;
    }
  }
  return best.guess;
}

}  // namespace

bool pair_by_weights(PairedModel& model, const std::string& operand, const Names& results) {
  // Chosen. Each guess costs a product, and attention has some dozen tensors of one size.
  constexpr size_t kMostAlike = 4;
  constexpr size_t kMostNear = 32;
  std::vector<Partner> partners =
      free_partners(model, model.layer_of(operand), model.compute(operand)[operand],
                    model.candidates.names().size());
  partners = shortlist(partners, kMostAlike, kMostNear, std::less());
  // A product cannot tell the order of the axes that it does not sum over, so the usual ones win.
  std::ranges::stable_partition(partners, [](const Partner& partner) {
    const auto& layout = partner.layout;
    return !layout || std::ranges::is_sorted(layout->order) || is_channel_last(*layout);
  });
  Best best;
  for (const Partner& partner : partners) {
    const Guess guess{{operand, partner}};
    const Supposing supposing(model, guess);
    TensorMap values = model.compute(results.back());
    const auto ends_search = [&](const std::string& name) {
      const std::vector<Partner> found = model.candidates.within(kAlike, values[name]);
      return !found.empty() && best.offer(guess, found.front().distance);
    };
    if (std::ranges::any_of(results, ends_search)) break;
  }
  for (const auto& [tensor, partner] : best.guess) model.add(tensor, partner);
  return !best.guess.empty();
}

Names pair_up_to_fault(PairedModel& model, const std::string& tensor, double noise) {
  constexpr double kMostLeft = 0.1;  // Chosen: of the distance without the guess.
  Names paired;
  for (Names pending{tensor}; !pending.empty();) {
    const std::string next = pending.back();
    pending.pop_back();
    const double apart = model.own_distance(next);
    if (apart < noise) continue;
    const double limit = std::min(kAlike, kMostLeft * apart);
    for (const auto& [name, partner] : best_inside(model, next, limit)) {
      model.add(name, partner);
      pending.push_back(name);
      paired.push_back(name);
    }
  }
  // One side may mask with infinities and the other with large numbers. Such a pair was only a way
  // up.
  std::erase_if(paired, [&](const std::string& name) {
    const Tensor ours = model.compute(name)[name];
    const Tensor theirs = model.candidates.read(model.pairs().at(name));
    if (!(distance(ours, theirs) < noise) || all_finite(ours) == all_finite(theirs)) return false;
    model.remove(name);
    return true;
  });
  return paired;
}

}  // namespace layerdiff
