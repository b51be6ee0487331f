#include "diagnosis/judge/inheritance.h"

#include <algorithm>

#include "graph/quantisers.h"

namespace layerdiff {
namespace {

constexpr const char* kSharesBlame = "it shares untapped nodes with an earlier finding";

}  // namespace

std::optional<Judgement> Inheritance::of_borrower(const Layer& layer, Judgement plain) {
  const auto is_suspect = [&](const std::string& name) {
    const size_t id = graph_.producer(name).value();
    return blamed_nodes_.contains(id) || borrowers_of_blame_.contains(id);
  };
  if (plain.excess.passes() || std::ranges::none_of(layer.borrowed, is_suspect))
    return std::nullopt;
  borrowers_of_blame_.insert(layer.nodes.begin(), layer.nodes.end());
  plain.status = Status::inherited;
  plain.note = kSharesBlame;
  return plain;
}

Judgement Inheritance::review(const Layer& layer, const Tensor& actual, Judgement judgement) {
  const bool fed_poison =
      std::ranges::any_of(layer.inputs, [&](const auto& name) { return poisoned_.contains(name); });
  const bool accused = judgement.status == Status::defect || judgement.status == Status::conversion;
  const auto is_blamed = [&](size_t id) { return blamed_nodes_.contains(id); };
  if ((accused || !judgement.excess.passes()) && std::ranges::any_of(layer.nodes, is_blamed)) {
    judgement.status = Status::inherited;
    judgement.note = kSharesBlame;
  } else if (accused) {
    if (fed_poison && judgement.excess.mismatch == Excess::Mismatch::non_finite) {
      // Kernels differ in what they make of a NaN, and few specifications say.
      judgement.status = Status::inherited;
      judgement.note = "it reads a NaN or an infinity from an earlier layer";
    } else {
      // A target may run a DequantizeLinear as a part of each kernel that reads it.
      std::ranges::copy_if(layer.nodes, std::inserter(blamed_nodes_, blamed_nodes_.end()),
                           [&](size_t id) { return !is_dequantiser(graph_.node(id)); });
    }
  }
  if ((fed_poison || judgement.status != Status::ok) && !all_finite(actual))
    poisoned_.insert(layer.tensor);
  return judgement;
}

}  // namespace layerdiff
