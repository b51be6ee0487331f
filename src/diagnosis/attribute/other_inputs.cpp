#include "diagnosis/attribute/other_inputs.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "diagnosis/attribute/exchanged_inputs.h"
#include "tensor/blocks.h"

namespace layerdiff {
namespace {

using Kernels = std::vector<const KernelCheck*>;

/// Those that read its values, and not only its shape.
Kernels readers_of(const Graph& graph, const LayerChecks& checks, const std::string& input) {
  const auto reads_values = [&](size_t id) {
    const Node& node = graph.node(id);
    return node.op != "Shape" && node.op != "Size" && std::ranges::count(node.inputs, input) > 0;
  };
  Kernels readers;
  for (const KernelCheck& kernel : checks.kernels) {
    if (std::ranges::any_of(kernel.layer.nodes, reads_values)) readers.push_back(&kernel);
  }
  return readers;
}

bool fails(const KernelCheck* kernel) { return kernel->judgement.status >= Status::inherited; }

int64_t passing(const LayerChecks& checks) {
  return std::ranges::count_if(checks.kernels,
                               [](const KernelCheck& kernel) { return !fails(&kernel); });
}

/// Whether the tensor could be the layer's result on another sample: it is of the usual size, and
/// many elements differ, by a good part of all that varies in it.
bool is_of_another_sample(const LayerChecks& checks, const KernelCheck& kernel) {
  // All chosen. Independent samples give a part of 2, and similar ones less. That is enough once
  // several other layers have shown that the target works.
  constexpr double kGoodPart = 0.75;
  constexpr double kSmallPart = 0.01;
  constexpr int64_t kSeveral = 4;
  constexpr int64_t kManyIsOneIn = 8;
  constexpr double kUsualEnergy = 9;
  if (!kernel.error || kernel.judgement.excess.mismatch != Excess::Mismatch::none) return false;
  const Statistics& s = kernel.error->statistics;
  if (kManyIsOneIn * s.different < s.count ||
      s.target_squares > kUsualEnergy * s.reference_squares ||
      s.reference_squares > kUsualEnergy * s.target_squares)
    return false;
  const Tensor actual = checks.target.kernels->actual(kernel.layer);
  // How far apart two indices are says nothing.
  if (!is_float(actual.type()) && bits_of(actual.type()) > 16) return false;
  double sum = 0;
  each([&](double x) { sum += std::isfinite(x) ? x : 0; }, actual);
  const auto varying = s.target_squares - sum * sum / static_cast<double>(s.count);
  return varying > 0 &&
         s.error_squares > (passing(checks) >= kSeveral ? kSmallPart : kGoodPart) * varying;
}

Finding accuse_input(const Graph& graph, const std::string& input, const Kernels& readers,
                     bool others_pass) {
  Finding finding{
      .place = {.name = input, .tensor = input, .op = "input"},
      .kind = FindingKind::input,
      .summary = others_pass ? "every layer that reads this input fails, and the rest pass"
                             : "the values are unrelated to this input. No other layer was tapped, "
                               "so put the inputs in the dump to test its nodes",
      .cause = {.id = "other_inputs",
                .text = "the dump is from other inputs, or its samples are in another order"},
      .harmful = true};
  for (const KernelCheck* reader : readers) {
    for (const std::string& node : place_of(graph, reader->layer).nodes)
      finding.place.nodes.push_back(node);
  }
  return finding;
}

/// The same layers, as victims of their inputs, and no finding yet.
Findings with_layers_excused(const Findings& faults) {
  Findings found{.blamed_layers = faults.blamed_layers, .doubts = faults.doubts};
  for (auto& [position, layer] : found.blamed_layers) {
    layer.status = Status::inherited;
    layer.note = "it seems to have read another input";
  }
  return found;
}

}  // namespace

Findings suspect_other_inputs(const Evidence& evidence, Findings faults) {
  const Graph& graph = evidence.job.executed();
  const LayerChecks& checks = evidence.checks;
  if (faults.findings.empty() || evidence.job.options.target_is_source) return faults;
  const bool only_defects = std::ranges::all_of(
      faults.findings, [](const Finding& finding) { return finding.kind == FindingKind::defect; });
  if (const auto sources = only_defects ? find_exchanged_inputs(evidence) : std::nullopt) {
    Findings found = with_layers_excused(faults);
    for (const auto& [input, source] : *sources) {
      Finding finding = accuse_input(graph, input, readers_of(graph, checks, input), true);
      finding.summary = text("the target had the values of '", source, "' in this input");
      finding.cause.text = "the inputs reached the target in another order; give them by name";
      finding.cause.confirmed = true;
      found.findings.push_back(std::move(finding));
    }
    return found;
  }

  std::map<std::string, Kernels> suspects;
  std::set<const KernelCheck*> explained;
  for (const Graph::Input& input : graph.inputs()) {
    if (evidence.aligned.known_inputs.contains(input.name)) continue;
    const Kernels readers = readers_of(graph, checks, input.name);
    if (readers.empty() || !std::ranges::all_of(readers, fails)) continue;
    suspects[input.name] = readers;
    explained.insert(readers.begin(), readers.end());
  }
  const auto fails_by_itself = [&](const KernelCheck& kernel) {
    return kernel.is_faulty() && !explained.contains(&kernel);
  };
  if (suspects.empty() || std::ranges::any_of(checks.kernels, fails_by_itself)) return faults;

  evidence.job.require_time();  // What follows trusts that their causes were looked for.
  const std::string& first = suspects.begin()->first;
  const auto has_own_cause = [&](const Finding& finding) {
    return finding.kind != FindingKind::defect || finding.cause.id != kUnknownCause ||
           evidence.earlier.contains(finding.place.tensor);
  };
  const auto looks_unrelated = [&](const KernelCheck* kernel) {
    return is_of_another_sample(checks, *kernel);
  };
  if (!evidence.earlier.contains(first)) {
    if (std::ranges::any_of(faults.findings, has_own_cause)) return faults;
    if (std::ranges::none_of(explained, looks_unrelated)) {
      faults.notes.push_back(
          text("only the layers that read '", first, "' fail, and the dump does ",
               "not hold it: make sure that the target ran on these very inputs"));
      return faults;
    }
  }

  Findings found = with_layers_excused(faults);
  for (const auto& [input, readers] : suspects)
    found.findings.push_back(accuse_input(graph, input, readers, passing(checks) > 0));
  return found;
}

}  // namespace layerdiff
