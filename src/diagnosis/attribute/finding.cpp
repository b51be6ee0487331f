#include "diagnosis/attribute/finding.h"

#include <algorithm>
#include <array>

namespace layerdiff {

Status status_of(FindingKind kind) {
  constexpr std::array kStatuses{Status::threshold, Status::precision, Status::conversion,
                                 Status::defect, Status::input};
  return kStatuses.at(static_cast<size_t>(kind));
}

const char* name_of(FindingKind kind) { return name_of(status_of(kind)); }

const Finding* finding_at(const std::vector<Finding>& findings, const std::string& tensor) {
  const auto found =
      std::ranges::find_if(findings, [&](const Finding& f) { return f.place.tensor == tensor; });
  return found == findings.end() ? nullptr : &*found;
}

std::string remedy_for(const Finding& finding) {
  if (!finding.passes.empty()) {
    std::string list;
    for (const std::string& pass : finding.passes) list += (list.empty() ? "" : ",") + pass;
    return "disable the optimiser pass " + list + ", and report the fault to the runtime's makers";
  }
  if (finding.in_export)
    return "look in this module for state, randomness or a branch that the export froze, or a "
           "wrongly translated operator";
  if (finding.kind == FindingKind::input)
    return "give the target the same input as the model: check its layout, channel order and scale";
  if (const auto remedy = remedy_for_cause(finding.cause.id)) return *remedy;
  switch (finding.kind) {
    case FindingKind::precision: return "keep this layer in higher precision";
    case FindingKind::conversion:
      return "compare this layer's weights and attributes in the two models";
    case FindingKind::threshold:
      return "check whether this layer's own error or an inherited one is at fault: `layerdiff "
             "check` with the model and no threshold";
    default:
      return "run this layer on another backend, and report the fault to the target's makers";
  }
}

}  // namespace layerdiff
