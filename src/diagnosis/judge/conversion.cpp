#include "diagnosis/judge/conversion.h"

#include <algorithm>
#include <utility>

#include "diagnosis/align/coding.h"
#include "diagnosis/align/default_budget.h"
#include "diagnosis/align/likeness.h"
#include "diagnosis/judge/changed_constant.h"
#include "diagnosis/judge/variants/variants.h"
#include "diagnosis/measure/masks.h"
#include "graph/quantisers.h"
#include "ops/movement.h"

namespace layerdiff {
namespace {

/// The reference computes both models, so no tensor is a second copy. That excuse would hide a
/// false namesake.
const Profile& profile_of_meanings() {
  static const Profile profile = [] {
    Profile found = unknown_profile();
    found.variants.erase("second_copy");
    return found;
  }();
  return profile;
}

}  // namespace

Conversion::Conversion(const Graph& source, const Replayer& kernels, Anchors named)
    : source_(source), kernels_(kernels), anchors_(std::move(named)) {
  const Anchors proposed = propose_by_values(source, kernels, anchors_);
  anchors_.insert(proposed.begin(), proposed.end());
  rebuild();
  for (const std::string& tensor : source.computed()) {
    if (!anchors_.contains(tensor)) continue;
    if (proposed.contains(tensor)) {
      settle_lookalike(tensor);
    } else {
      settle_namesake(tensor);
    }
  }
}

// Two tensors can be alike without being the same. A pair that differs is kept only as a true
// difference: the layers below agree with it, and differ without it.
void Conversion::settle_lookalike(const std::string& tensor) {
  if (!any_differs({tensor})) return;
  const Names readers = readers_of({tensor}, layers_);
  const bool readers_agree =
      statuses_[tensor].status == Status::conversion && !any_differs(readers);
  auto pair = anchors_.extract(tensor);
  rebuild();
  if (!readers_agree || !any_differs(readers)) return;
  anchors_.insert(std::move(pair));
  rebuild();
}

// The same name need not be the same tensor: folding a BatchNormalization, or rescaling two layers
// against each other, changes what it holds.
void Conversion::settle_namesake(const std::string& tensor) {
  const NodeIds& readers = source_.consumers(tensor);
  const bool clamped =
      readers.size() == 1 && is_clamp(source_.node(readers[0])) && !source_.is_output(tensor);
  if (clamped && Coding(kernels_.graph, anchors_[tensor].tap) && try_follower(tensor)) return;
  if (!differs(tensor)) return;
  const Judgement found = statuses_.at(tensor);
  const Anchors before = anchors_;
  if (try_fold_above(tensor)) return;
  if (!source_.is_output(tensor) && (try_follower(tensor) || try_dropping(tensor))) return;
  anchors_ = before;
  rebuild();
  statuses_[tensor] = found;
}

void Conversion::rebuild() {
  NameMap names;
  anchor_of_form_.clear();
  forms_.clear();
  for (const auto& [name, anchor] : anchors_) {
    names[name] = name;
    for (const std::string& form : anchor.forms) anchor_of_form_[form] = name;
    forms_.insert(anchor.forms.begin(), anchor.forms.end());
  }
  const auto recording =
      std::make_shared<AnchoredRecording>(kernels_.graph, kernels_.taps, anchors_);
  Taps taps(kernels_.taps.inputs(), {Batch{0, recording}}, names);
  for (const auto& [name, anchor] : anchors_) {
    const Taps::Tap& tap = kernels_.taps[anchor.tap];
    if (Coding(kernels_.graph, anchor.tap)) continue;
    const bool narrowed = tap.declared == DType::float16 || tap.declared == DType::bfloat16;
    taps[name].exact = tap.exact;
    taps[name].declared = narrowed ? DType::float32 : tap.declared;
  }
  Formats formats = kernels_.arithmetic.formats;
  if (formats.storage == nullptr) formats.storage = narrowest_float(kernels_.graph);
  layers_ = cut_into_layers(source_, taps.tensors());
  replayer_ = std::make_unique<Replayer>(kernels_.interpreter, source_, std::move(taps), formats,
                                         profile_of_meanings());
  if (formats.storage == kernels_.arithmetic.formats.storage) return;
  wide_replayer_ = std::make_unique<Replayer>(*replayer_);
  wide_replayer_->arithmetic.formats = kernels_.arithmetic.formats;
}

const Replayer& Conversion::judge_of(const Layer& layer) const {
  if (!wide_replayer_) return *replayer_;
  const Graph& graph = kernels_.graph;
  const auto is_narrow = [&](const std::string& name) {
    std::optional<DType> type;
    if (graph.constants().contains(name)) type = graph.constants().at(name).type();
    if (kernels_.taps.tensors().contains(name)) type = kernels_.taps[name].declared;
    if (graph.is_input(name))
      type = std::ranges::find(graph.inputs(), name, &Graph::Input::name)->type;
    return type == DType::float16 || type == DType::bfloat16;
  };
  const auto touches_narrow = [&](size_t id) {
    const Node& node = graph.node(id);
    const bool hidden_cast =
        node.op == "Cast" && !kernels_.taps.tensors().contains(node.outputs[0]);
    return hidden_cast || !node.graphs.empty() || std::ranges::any_of(node.inputs, is_narrow) ||
           std::ranges::any_of(node.outputs, is_narrow);
  };
  return std::ranges::any_of(stretch(layer).nodes, touches_narrow) ? *replayer_ : *wide_replayer_;
}

Layer Conversion::stretch(const Layer& layer) const {
  const Anchor& anchor = anchors_.at(layer.tensor);
  // Not cut at tensors that the user's layer does not read, so that both start from the same
  // values.
  NameSet cuts;
  for (const std::string& name : layer.inputs) {
    if (anchors_.contains(name))
      cuts.insert(anchors_.at(name).forms.begin(), anchors_.at(name).forms.end());
  }
  Layer found = layer_above(kernels_.graph, anchor.tap, cuts);
  // The target may read another of two equal tensors than the user's layer does. The stretch then
  // ends at the anchors that come before the layer's inputs.
  const auto is_astray = [&](const std::string& name) {
    return !cuts.contains(name) && !std::ranges::binary_search(layer.inputs, name);
  };
  if (std::ranges::any_of(found.inputs, is_astray)) {
    size_t latest = 0;
    for (const std::string& form : cuts)
      latest = std::max(latest, kernels_.graph.producer(form).value_or(0));
    for (const std::string& form : forms_) {
      if (kernels_.graph.producer(form) < latest) cuts.insert(form);
    }
    found = layer_above(kernels_.graph, anchor.tap, cuts);
  }
  // A node may gain a quantiser, a dequantiser and one for its weights. A stretch that is longer
  // by a further chosen number of nodes has run past the layer.
  constexpr size_t kNodesPerNode = 4;
  constexpr size_t kSurelyAstray = 64;
  if (found.nodes.size() <= kNodesPerNode * layer.nodes.size() + kSurelyAstray) return found;
  cuts = forms_;
  for (const std::string& form : anchor.forms) cuts.erase(form);
  return layer_above(kernels_.graph, anchor.tap, cuts);
}

Value Conversion::compute(const Layer& layer, Quantisers quantisers, bool track) const {
  Arithmetic how = kernels_.arithmetic;
  how.track = track;
  how.emulation.quantisers = quantisers;
  Arithmetic lossless = how;
  if (quantisers != Quantisers::real) lossless.emulation.quantisers = Quantisers::bypassed;
  const Layer target = stretch(layer);
  Alteration given;
  for (const std::string& form : target.inputs) {
    if (kernels_.graph.is_input(form)) continue;
    const std::string& name = anchor_of_form_.at(form);
    const Value real = anchors_.at(name).in_target_order(replayer_->input(layer, name, how));
    given.values[form] = trusted(Coding(kernels_.graph, form).codes(trusted(real), lossless));
  }
  const Value result = kernels_.replay(target, how, given);
  return anchors_.at(layer.tensor)
      .in_source_order(Coding(kernels_.graph, target.tensor).real(result, lossless));
}

Translation Conversion::translate(const Layer& layer) const {
  const Replayer& judge = judge_of(layer);
  try {
    const Value expected = judge.replay(layer, judge.arithmetic);
    const Value ideal = compute(layer, Quantisers::bypassed);
    Translation result{{.expected = expected}, ideal.data, ideal.allowance};
    const auto agrees = [&](const Value& ours, const Value& theirs) {
      result.judgement.excess =
          excess_of(with_slack(ours, theirs.allowance), theirs.data, judge.arithmetic);
      return result.judgement.excess.score() <= kClearlyFine;
    };
    if (agrees(expected, ideal)) return result;
    // A quantiser drops a Relu or a Clip, and leaves the clamping to its range.
    if (expected.shape() == ideal.shape()) {
      Arithmetic clipping = judge.arithmetic;
      clipping.emulation.quantisers = Quantisers::clip_only;
      const Coding coding(kernels_.graph, anchors_.at(layer.tensor).tap);
      const Value at_zero = compute(layer, Quantisers::clip_at_zero_only);
      const Value clipped = compute(layer, Quantisers::clip_only);
      for (const auto& [ours, theirs] :
           {std::pair(expected, at_zero),
            {expected, clipped},
            {coding.real(coding.codes(expected, clipping), clipping), clipped}}) {
        if (agrees(ours, theirs) || result.judgement.excess.passes()) return result;
      }
      result.ideal = at_zero.data;
    }
    result.judgement = judge_layer(judge, layer, expected, result.ideal, result.slack);
    if (result.judgement.status != Status::ok)
      result.judgement = described(layer, result.judgement);
    return result;
  } catch (const Unsupported& reason) {
    return {{.status = Status::unchecked, .note = reason.what()}, {}, {}};
  }
}

Judgement Conversion::described(const Layer& layer, Judgement judgement) const {
  constexpr size_t kMostFused = 4;  // Chosen: a product, a bias, a residual and an activation.
  // The format's range is no excuse for a constant that lies within it. A mask works as well
  // when it is clamped.
  const std::string change = changed_constant(source_, layer, kernels_.graph, stretch(layer));
  const bool clamped =
      judgement.variant == kClampedConstant && !change.empty() && !is_mask(source_, layer);
  if (judgement.status != Status::defect && !clamped) return judgement;
  if (clamped) {
    judgement.variant = {};
    const Tensor theirs = compute(layer, Quantisers::bypassed, false).data;
    judgement.excess = excess_of(judgement.expected, theirs, replayer_->arithmetic);
  }
  judgement.status = Status::conversion;
  judgement.note = change;
  for (const size_t id : stretch(layer).nodes) {
    const Node& node = kernels_.graph.node(id);
    if (misreads_codes(kernels_.graph, node)) {
      judgement.note =
          text("the target model's ", node.name,
               " reads its codes with another scale or zero point than they were made with");
    }
  }
  Names nodes;
  for (const size_t id : layer.nodes) {
    if (!source_.is_static(source_.node(id).outputs[0])) nodes.push_back(source_.node(id).name);
  }
  if (judgement.note.empty() && nodes.size() > kMostFused) {
    judgement.note = text("the target model computes something else somewhere in the ",
                          nodes.size(), " nodes from ", nodes.front(), " to ", nodes.back(),
                          ", whose tensors could not be paired");
  }
  return judgement;
}

std::optional<Loss> Conversion::loss(const Layer& layer, const Tensor& expected,
                                     const Padding& padding) const {
  const auto quantises = [&](size_t id) { return computes_with_codes(kernels_.graph.node(id)); };
  if (std::ranges::none_of(stretch(layer).nodes, quantises)) return std::nullopt;
  const auto with = [&](Quantisers quantisers) { return compute(layer, quantisers, false).data; };
  const auto energy = [&](const Tensor& a, const Tensor& b) {
    return error_beside_masks(source_, layer.tensor, a, padding.mended(layer.tensor, a, b));
  };
  const Tensor clipped = with(Quantisers::clip_only);
  const double unrounded = energy(expected, clipped);
  Loss loss;
  loss.weights = std::min(unrounded, energy(expected, with(Quantisers::bypassed)));
  if (unrounded > loss.weights)
    loss.weights = std::min(loss.weights, energy(expected, with(Quantisers::clip_at_zero_only)));
  loss.clipping = unrounded - loss.weights;
  loss.rounding = energy(clipped, with(Quantisers::real));
  // A step so coarse that even unrounded codes drown in their zero point is no fault of weights.
  const auto has_weights = [&](size_t id) {
    return std::ranges::any_of(source_.node(id).inputs,
                               [&](const std::string& name) { return source_.is_static(name); });
  };
  if (std::ranges::none_of(layer.nodes, has_weights))
    loss.rounding += std::exchange(loss.weights, 0);
  return loss;
}

bool Conversion::differs(const std::string& tensor) {
  Judgement judgement =
      translate(layer_above(source_, tensor, replayer_->taps.tensors())).judgement;
  judgement.expected = {};
  statuses_[tensor] = judgement;
  return judgement.status == Status::conversion;
}

Names Conversion::readers_of(const NameSet& tensors, const std::vector<Layer>& layers) {
  Names readers;
  for (const Layer& layer : layers) {
    const bool reads =
        std::ranges::any_of(layer.inputs, [&](const auto& name) { return tensors.contains(name); });
    if (reads && !tensors.contains(layer.tensor)) readers.push_back(layer.tensor);
  }
  return readers;
}

bool Conversion::any_differs(const Names& tensors) {
  return std::ranges::any_of(tensors, [&](const auto& name) {
    return differs(name) || statuses_[name].status == Status::unchecked;
  });
}

/// The target's tensor may hold a later one of the user's, if the nodes between were folded into
/// it. Either its value shows that, or the layers below, which only then agree.
bool Conversion::try_follower(const std::string& tensor) {
  constexpr int kMostFolded = 4;  // Chosen: a bias, a scale, a shift and an activation.
  const Anchors before = anchors_;
  const Names readers = readers_of({tensor}, layers_);
  std::optional<bool> readers_differ;
  std::string follower = tensor;
  for (int i = 0; i < kMostFolded && source_.consumers(follower).size() == 1; ++i) {
    follower = source_.node(source_.consumers(follower)[0]).outputs.at(0);
    if (before.contains(follower)) break;
    if (!readers_differ) readers_differ = any_differs(readers);
    anchors_ = before;
    anchors_[follower] = anchors_.extract(tensor).mapped();
    rebuild();
    if (!any_differs({follower}) || (*readers_differ && !any_differs(readers))) return true;
  }
  if (readers_differ) {
    anchors_ = before;
    rebuild();
  }
  return false;
}

/// A normalisation that changes little can be folded into quantised weights without their layer
/// showing it. It is then missing from the layer below, whose input already holds its result.
bool Conversion::try_fold_above(const std::string& tensor) {
  const Layer layer = layer_above(source_, tensor, replayer_->taps.tensors());
  const auto normalises = [](const Node& node) { return node.op == "BatchNormalization"; };
  if (any_node(kernels_.graph, stretch(layer), normalises)) return false;
  for (const size_t id : layer.nodes) {
    const Node& node = source_.node(id);
    if (!normalises(node)) continue;
    const std::string& input = node.inputs[0];
    const std::string& result = node.outputs[0];
    if (!anchors_.contains(input) || anchors_.contains(result) ||
        source_.consumers(input).size() > 1)
      continue;
    const Anchors before = anchors_;
    anchors_[result] = anchors_.extract(input).mapped();
    rebuild();
    if (!any_differs({result, tensor})) return true;
    anchors_ = before;
    rebuild();
  }
  return false;
}

/// After a true difference the layers below agree again, since both sides start from the target's
/// values. After a false namesake one of them differs too, and agrees once the namesake is left
/// out.
bool Conversion::try_dropping(const std::string& tensor) {
  constexpr int kMostRescaled = 3;  // Chosen: a layer, its normalisation and its activation.
  const Anchors before = anchors_;
  const std::vector<Layer> layers = layers_;
  NameSet dropped{tensor};
  for (int depth = 0; depth < kMostRescaled; ++depth) {
    const Names next = readers_of(dropped, layers);
    anchors_ = before;
    rebuild();
    if (any_differs(next)) {
      for (const std::string& name : dropped) anchors_.erase(name);
      rebuild();
      if (!any_differs(next)) return true;
    }
    if (std::ranges::any_of(next, [&](const auto& name) { return source_.is_output(name); })) break;
    dropped.insert(next.begin(), next.end());
  }
  return false;
}

}  // namespace layerdiff
