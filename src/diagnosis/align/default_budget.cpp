#include "diagnosis/align/default_budget.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <string_view>

#include "graph/quantisers.h"

namespace layerdiff {
namespace {

struct Default {
  std::string_view precision;
  int sqnr_db;
};

/// From fine to coarse.
constexpr std::array kBudgets{Default{"fp64", 160}, Default{"fp32", 80}, Default{"int16", 35},
                              Default{"fp16", 35},  Default{"bf16", 25}, Default{"int8", 20},
                              Default{"fp8", 20},   Default{"int4", 20}};

const Default* budget_of(std::string_view precision) {
  const auto found = std::ranges::find(kBudgets, precision, &Default::precision);
  require(found != kBudgets.end(), "unknown precision '", precision,
          "': use fp32, fp16, bf16, fp64, int16, int8, int4 or fp8");
  return found;
}

std::string precision_of(DType type) {
  return is_float(type) ? std::string(format_of(type).name)
                        : text("int", std::min(bits_of(type), 16));
}

std::vector<DType> float_types(const Graph& graph) {
  std::vector<DType> types;
  for (const Graph::Input& input : graph.inputs())
    types.push_back(input.type.value_or(DType::int64));
  for (const auto& [name, tensor] : graph.constants()) types.push_back(tensor.type());
  for (const Node& node : graph.nodes()) {
    for (const auto& [name, inside] : node.graphs)
      std::ranges::copy(float_types(*inside), std::back_inserter(types));
    const int64_t to = node.op == "Cast" ? node.get<int64_t>("to", 0) : 0;
    for (const DType type : {DType::float32, DType::float16, DType::bfloat16}) {
      if (to == static_cast<int64_t>(type)) types.push_back(type);
    }
  }
  std::erase_if(types, [](DType type) { return !is_float(type) || bits_of(type) == 8; });
  return types;
}

/// The types of the codes that the graph rounds to, inside its If, Loop and Scan too.
void add_code_types(const Graph& graph, bool converted, std::vector<DType>& types) {
  const auto add_input = [&](const Node& node, size_t i) {
    const auto found = graph.constants().find(i < node.inputs.size() ? node.inputs[i] : "");
    if (found != graph.constants().end()) types.push_back(found->second.type());
    return found != graph.constants().end();
  };
  constexpr auto kDefaultCodes = static_cast<int64_t>(DType::uint8);
  for (const Node& node : graph.nodes()) {
    for (const auto& [name, inside] : node.graphs) add_code_types(*inside, converted, types);
    if (is_quantiser(node) && (converted || !graph.is_static(node.inputs.at(0))) &&
        !add_input(node, 2)) {
      const int64_t stated = node.get<int64_t>("output_dtype", 0);
      types.push_back(dtype_from_onnx(std::max(stated, kDefaultCodes)));
    }
    if (is_dequantiser(node) && converted && !add_input(node, 0) && graph.is_static(node.inputs[0]))
      add_input(node, 2);
    const bool rounds_anyway = node.op.starts_with("QLinear") ||
                               node.op.starts_with("DynamicQuantize") || node.op == "MatMulNBits";
    const bool reads_codes =
        computes_with_codes(node) && !is_quantiser(node) && !is_dequantiser(node);
    if (rounds_anyway || (converted && reads_codes)) types.push_back(DType::uint8);
  }
}

}  // namespace

const Format* narrowest_float(const Graph& graph) {
  const std::vector<DType> types = float_types(graph);
  for (const DType type : {DType::bfloat16, DType::float16}) {
    if (std::ranges::count(types, type) > 0) return &format_of(type);
  }
  return nullptr;
}

std::string precision_of(const Graph& executed, const Format* storage, bool converted) {
  std::vector<DType> types = float_types(executed);
  const Default* coarsest = budget_of(types.empty() ? "fp32" : "fp64");
  if (storage != nullptr) types.push_back(storage->type);
  add_code_types(executed, converted, types);
  for (const DType type : types) coarsest = std::max(coarsest, budget_of(precision_of(type)));
  return std::string(coarsest->precision);
}

std::string default_budget(const std::string& precision) {
  return text("sqnr_db>=", budget_of(precision)->sqnr_db);
}

}  // namespace layerdiff
