#include "diagnosis/attribute/length.h"

#include <algorithm>
#include <cmath>

#include "tensor/blocks.h"

namespace layerdiff {
namespace {

bool holds_whole_numbers(const Tensor& tensor) {
  bool whole = true;
  each([&](double x) { whole &= x == std::round(x); }, tensor);
  return whole;
}

/// From an output, up through the tensors of another shape, and then up through the whole numbers
/// that differ. The last of those was made from real numbers.
std::optional<size_t> deciding_layer(const LayerChecks& checks,
                                     const std::map<std::string, size_t>& positions,
                                     const std::string& output) {
  const auto has_other_shape = [&](const std::string& name) {
    if (!positions.contains(name)) return false;
    const auto& total = checks.layers[positions.at(name)].total;
    return total && total->statistics.shapes_differ;
  };
  const auto has_other_counts = [&](const std::string& name) {
    if (!positions.contains(name)) return false;
    const size_t position = positions.at(name);
    const auto& total = checks.layers[position].total;
    return total && total->statistics.different > 0 &&
           holds_whole_numbers(checks.target.source().actual(checks.cuts[position]));
  };
  if (!has_other_shape(output)) return std::nullopt;
  for (size_t position = positions.at(output);;) {
    const Names& inputs = checks.cuts[position].inputs;
    auto above = std::ranges::find_if(inputs, has_other_shape);
    if (above == inputs.end()) above = std::ranges::find_if(inputs, has_other_counts);
    if (above == inputs.end()) return position;
    position = positions.at(*above);
  }
}

}  // namespace

Findings blame_length(const Evidence& evidence, const Findings& earlier) {
  const LayerChecks& checks = evidence.checks;
  const bool explained = std::ranges::any_of(earlier.findings, &Finding::harmful);
  const std::map<std::string, size_t> positions = positions_of(checks.cuts);
  Findings found;
  for (const OutputResult& output : checks.outputs.results) {
    if (output.within_budget) continue;
    const std::optional<size_t> position = deciding_layer(checks, positions, output.name);
    if (!position) continue;
    const LayerResult& layer = checks.layers[*position];
    if (earlier.blamed_layers.contains(*position) || layer.status >= Status::unchecked) continue;
    if (explained) {
      found.notes.push_back(
          text("the length of '", output.name, "' is decided at ", layer.place.name));
      continue;
    }
    found.blame(*position, layer,
                {.kind = FindingKind::precision,
                 .summary = text("its kernel is right, but it decides the length of '", output.name,
                                 "', which is another than the reference's"),
                 .cause = {.id = "length",
                           .text = "the error that it inherits changes a count",
                           .confirmed = true},
                 .harmful = true});
  }
  return found;
}

}  // namespace layerdiff
