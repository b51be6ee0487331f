#include "diagnosis/attribute/finding.h"

#include <array>

namespace layerdiff {

Status status_of(FindingKind kind) {
  constexpr std::array kStatuses{Status::threshold, Status::precision, Status::conversion,
                                 Status::defect, Status::input};
  return kStatuses.at(static_cast<size_t>(kind));
}

const char* name_of(FindingKind kind) { return name_of(status_of(kind)); }

FindingKinds kinds_of(const std::vector<Finding>& findings) {
  FindingKinds kinds;
  for (const Finding& finding : findings) kinds.emplace(finding.place.tensor, finding.kind);
  return kinds;
}

namespace {

/// The target's kernel is right here, so a way around a faulty kernel would not help.
std::string remedy_for_conversion(const Cause& cause) {
  if (cause.id == kUnknownCause)
    return "compare this layer's weights and attributes in the two models";
  if (cause.id == "gain" || cause.id == "zero_point" || cause.id == "clipping")
    return "compare this layer's constants, scales and zero points in the two models";
  if (cause.id == kClampedByConverter || cause.id == kInfiniteConstant)
    return remedy_for_cause(cause.id).value_or("");
  return "convert again without the step that changed this layer, and report it to the converter's "
         "makers";
}

}  // namespace

std::string remedy_for(const Finding& finding) {
  if (!finding.passes.empty()) {
    return "disable the optimiser pass " + list_of(finding.passes, ",") +
           ", and report the fault to the runtime's makers";
  }
  if (finding.in_export)
    return "look in this module for state, randomness or a branch that the export froze, or a "
           "wrongly translated operator";
  if (finding.kind == FindingKind::input && finding.cause.id == "other_inputs")
    return "give the inputs that the target ran on, in that order, or add them to the dump";
  if (finding.kind == FindingKind::input)
    return "give the target the same input as the model: check its layout, channel order and scale";
  if (finding.kind == FindingKind::conversion) return remedy_for_conversion(finding.cause);
  if (!finding.cause.remedy.empty()) return finding.cause.remedy;
  // The model has the layer's parts as separate nodes already.
  if (finding.fused && finding.kind == FindingKind::defect)
    return "keep the target from fusing these nodes: make a tensor between them an output";
  if (const auto remedy = remedy_for_cause(finding.cause.id)) return *remedy;
  switch (finding.kind) {
    case FindingKind::precision: return "keep this layer in higher precision";
    case FindingKind::threshold:
      return "check whether this layer's own error or an inherited one is at fault: `layerdiff "
             "check` with the model and no threshold";
    default:
      return "run this layer on another backend, and report the fault to the target's makers";
  }
}

}  // namespace layerdiff
