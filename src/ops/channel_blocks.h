// The NCHWc operators, which ONNX Runtime's optimiser writes for the CPU that it runs on.
//
// A blocked tensor declares the shape [batch, channels, rows, columns], but its elements lie as
// [batch, channels / block, rows, columns, block].
#pragma once

#include "ops/registry.h"

namespace layerdiff {

inline constexpr const char* kBlockedDomain = "com.microsoft.nchwc";

/// The channels in a block. A model does not say, and ONNX Runtime takes that of its CPU.
int64_t channel_block();

/// Whether the node brings a tensor into blocks, or out of them.
bool is_reordering(const Node& node);
/// Whether the tensor's elements lie in blocks. Elementwise operators and Concat keep them so.
bool is_blocked(const Graph& graph, const std::string& tensor);

void add_channel_blocks(Registry& ops);

}  // namespace layerdiff
