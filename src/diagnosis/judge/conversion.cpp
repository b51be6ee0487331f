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

/// The quantiser, if there is one, before which the stretch only dequantises and computes.
std::optional<size_t> first_quantiser(const Graph& graph, const Layer& stretch) {
  for (const size_t id : stretch.nodes) {
    const Node& node = graph.node(id);
    if (is_quantiser(node) && graph.producer(node.inputs[0])) return id;
    const bool may_quantise = computes_with_codes(node) || node.body || !node.graphs.empty();
    if (may_quantise && !is_dequantiser(node)) break;
  }
  return std::nullopt;
}

/// Those of the stretch's inputs that are needed once `known` is.
Names inputs_still_read(const Graph& graph, const Layer& stretch, const std::string& known) {
  NameSet cuts(stretch.inputs.begin(), stretch.inputs.end());
  cuts.insert(known);
  Names inputs = layer_above(graph, stretch.tensor, cuts).inputs;
  std::erase(inputs, known);
  return inputs;
}

}  // namespace

Conversion::Conversion(const Graph& source, const Replayer& kernels, Anchors named)
    : source_(source), kernels_(kernels) {
  const auto recording = std::make_shared<AnchoredRecording>(kernels.graph, kernels.taps, anchors_);
  Formats formats = kernels.arithmetic.formats;
  if (formats.storage == nullptr) formats.storage = narrowest_float(kernels.graph);
  replayer_ = std::make_unique<Replayer>(kernels.interpreter, source,
                                         Taps(kernels.taps.inputs(), {Batch{0, recording}}, {}),
                                         formats, profile_of_meanings());
  if (formats.storage != kernels.arithmetic.formats.storage) {
    wide_replayer_ = std::make_unique<Replayer>(*replayer_);
    wide_replayer_->arithmetic.formats = kernels.arithmetic.formats;
  }
  const Anchors proposed = propose_by_values(source, kernels, named);
  named.insert(proposed.begin(), proposed.end());
  for (const auto& [tensor, anchor] : named) put(tensor, anchor);

  for (const std::string& tensor : source.computed()) {
    if (!anchors_.contains(tensor)) continue;
    if (proposed.contains(tensor)) {
      settle_lookalike(tensor);
    } else {
      settle_namesake(tensor);
    }
    changes_.clear();
  }
  layers_ = cut_into_layers(source, replayer_->taps.tensors());
}

// Two tensors can be alike without being the same. A pair that differs is kept only as a true
// difference: the layers below agree with it, and differ without it.
void Conversion::settle_lookalike(const std::string& tensor) {
  if (!any_differs({tensor})) return;
  const Names readers = readers_of({tensor});
  const bool readers_agree =
      statuses_[tensor].status == Status::conversion && !any_differs(readers);
  change(tensor, std::nullopt);
  if (readers_agree && any_differs(readers)) undo();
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
  if (try_fold_above(tensor)) return;
  if (!source_.is_output(tensor) && (try_follower(tensor) || try_dropping(tensor))) return;
  undo();
  statuses_[tensor] = found;
}

void Conversion::put(const std::string& tensor, const std::optional<Anchor>& anchor) {
  if (const auto old = anchors_.extract(tensor)) {
    for (const std::string& form : old.mapped().forms) anchor_of_form_.erase(form);
  }
  Taps::Tap ours{.recorded_name = tensor};
  if (anchor) {
    anchors_[tensor] = *anchor;
    for (const std::string& form : anchor->forms) anchor_of_form_[form] = tensor;
  }
  if (anchor && !Coding(kernels_.graph, anchor->tap)) {
    const Taps::Tap& theirs = kernels_.taps[anchor->tap];
    const bool narrowed = theirs.declared == DType::float16 || theirs.declared == DType::bfloat16;
    ours.exact = theirs.exact;
    ours.declared = narrowed ? DType::float32 : theirs.declared;
  }
  for (Replayer* replayer : {replayer_.get(), wide_replayer_.get()}) {
    if (replayer == nullptr) continue;
    anchor ? replayer->taps.put(tensor, ours) : replayer->taps.drop(tensor);
  }
}

void Conversion::change(const std::string& tensor, const std::optional<Anchor>& anchor) {
  const auto old = anchors_.find(tensor);
  changes_.emplace_back(tensor, old == anchors_.end() ? std::nullopt : std::optional(old->second));
  put(tensor, anchor);
}

void Conversion::move_anchor(const std::string& from, const std::string& to) {
  const Anchor anchor = anchors_.at(from);
  change(from, std::nullopt);
  change(to, anchor);
}

void Conversion::undo() {
  for (; !changes_.empty(); changes_.pop_back()) put(changes_.back().first, changes_.back().second);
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
    found = layer_cut_where(kernels_.graph, anchor.tap, [&](const std::string& name) {
      return cuts.contains(name) ||
             (anchor_of_form_.contains(name) && kernels_.graph.producer(name) < latest);
    });
  }
  // A node may gain a quantiser, a dequantiser and one for its weights. A stretch that is longer
  // by a further chosen number of nodes has run past the layer.
  constexpr size_t kNodesPerNode = 4;
  constexpr size_t kSurelyAstray = 64;
  if (found.nodes.size() <= kNodesPerNode * layer.nodes.size() + kSurelyAstray) return found;
  return layer_cut_where(kernels_.graph, anchor.tap, [&](const std::string& name) {
    return anchor_of_form_.contains(name) && std::ranges::count(anchor.forms, name) == 0;
  });
}

Value Conversion::compute(const Layer& layer, Quantisers quantisers, bool track,
                          Unquantised& unquantised) const {
  Arithmetic how = kernels_.arithmetic;
  how.track = track;
  how.emulation.quantisers = quantisers;
  Arithmetic lossless = how;
  if (quantisers != Quantisers::real) lossless.emulation.quantisers = Quantisers::bypassed;
  const Layer target = stretch(layer);
  Alteration given;
  if (const auto quantiser = first_quantiser(kernels_.graph, target);
      quantiser && quantisers != Quantisers::real) {
    given.values = unquantised;
    given.observe = [&, quantiser](size_t id, const Values& inputs, const Values& /*outputs*/) {
      if (id == quantiser) unquantised[kernels_.graph.node(id).inputs[0]] = inputs[0];
    };
  }
  const Names read = given.values.empty()
                         ? target.inputs
                         : inputs_still_read(kernels_.graph, target, given.values.begin()->first);
  for (const std::string& form : read) {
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
    Unquantised unquantised;
    const auto with = [&](Quantisers mode) { return compute(layer, mode, true, unquantised); };
    const Value ideal = with(Quantisers::bypassed);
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
      const auto fits = [&](const Value& ours, const Value& theirs) {
        return agrees(ours, theirs) || result.judgement.excess.passes();
      };
      const Value at_zero = with(Quantisers::clip_at_zero_only);
      if (fits(expected, at_zero)) return result;
      const Value clipped = with(Quantisers::clip_only);
      if (fits(expected, clipped) ||
          fits(coding.real(coding.codes(expected, clipping), clipping), clipped))
        return result;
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
    Unquantised unquantised;
    const Tensor theirs = compute(layer, Quantisers::bypassed, false, unquantised).data;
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
  Unquantised unquantised;
  const auto with = [&](Quantisers mode) { return compute(layer, mode, false, unquantised).data; };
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
  judgement.expected = {.type = judgement.expected.type};
  statuses_[tensor] = judgement;
  return judgement.status == Status::conversion;
}

Names Conversion::readers_of(const NameSet& tensors) const {
  std::set<std::pair<size_t, std::string>> found;
  NameSet passed = tensors;
  for (Names pending(tensors.begin(), tensors.end()); !pending.empty();) {
    const NodeIds& ids = source_.consumers(pending.back());
    pending.pop_back();
    for (const size_t id : ids) {
      for (const std::string& name : source_.node(id).outputs) {
        if (name.empty() || !passed.insert(name).second) continue;
        if (anchors_.contains(name)) {
          found.emplace(id, name);
        } else {
          pending.push_back(name);
        }
      }
    }
  }
  Names readers;
  for (const auto& [id, name] : found) readers.push_back(name);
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
  const Names readers = readers_of({tensor});
  std::optional<bool> readers_differ;
  std::string follower = tensor;
  for (int i = 0; i < kMostFolded && source_.consumers(follower).size() == 1; ++i) {
    follower = source_.node(source_.consumers(follower)[0]).outputs.at(0);
    if (anchors_.contains(follower)) break;
    if (!readers_differ) readers_differ = any_differs(readers);
    move_anchor(tensor, follower);
    if (!any_differs({follower}) || (*readers_differ && !any_differs(readers))) return true;
    undo();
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
    move_anchor(input, result);
    if (!any_differs({result, tensor})) return true;
    undo();
  }
  return false;
}

/// After a true difference the layers below agree again, since both sides start from the target's
/// values. After a false namesake one of them differs too, and agrees once the namesake is left
/// out.
bool Conversion::try_dropping(const std::string& tensor) {
  constexpr int kMostRescaled = 3;  // Chosen: a layer, its normalisation and its activation.
  NameSet dropped{tensor};
  for (int depth = 0; depth < kMostRescaled; ++depth) {
    undo();
    const Names next = readers_of(dropped);
    if (any_differs(next)) {
      for (const std::string& name : dropped) change(name, std::nullopt);
      if (!any_differs(next)) return true;
    }
    if (std::ranges::any_of(next, [&](const auto& name) { return source_.is_output(name); })) break;
    dropped.insert(next.begin(), next.end());
  }
  return false;
}

}  // namespace layerdiff
