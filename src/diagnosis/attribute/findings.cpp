#include "diagnosis/attribute/findings.h"

#include <algorithm>
#include <utility>

namespace layerdiff {

void Findings::blame(size_t position, LayerResult layer, Finding finding) {
  // The framework's kernels are right by definition, so a fault of the export is no defect.
  layer.status =
      finding.in_export ? status_of(finding.kind) : std::max(layer.status, status_of(finding.kind));
  finding.place = layer.place;
  if (!layer.ignored && !blamed_layers.contains(position)) findings.push_back(std::move(finding));
  blamed_layers.insert_or_assign(position, std::move(layer));
}

void Findings::append(const Findings& later) {
  findings.insert(findings.end(), later.findings.begin(), later.findings.end());
  for (const auto& [position, layer] : later.blamed_layers)
    blamed_layers.insert_or_assign(position, layer);
  notes.insert(notes.end(), later.notes.begin(), later.notes.end());
  doubts.insert(doubts.end(), later.doubts.begin(), later.doubts.end());
  spread |= later.spread;
  if (later.searched_error) searched_error = later.searched_error;
}

std::vector<LayerResult> Findings::applied_to(std::vector<LayerResult> layers) const {
  for (const auto& [position, layer] : blamed_layers) layers.at(position) = layer;
  return layers;
}

}  // namespace layerdiff
