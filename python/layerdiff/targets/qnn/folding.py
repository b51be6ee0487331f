"""BatchNormalization folded into the convolution before it, as Qualcomm's converters do."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container

import numpy as np
import onnx
from onnx.numpy_helper import from_array

from ...models.onnx.model import OnnxModel

_DEFAULT_EPSILON = 1e-5


def fold_batch_norms(model: OnnxModel, kept: Container[str]) -> onnx.ModelProto | None:
    """A copy with each norm folded, unless its input is among the `kept`. None if nothing changes."""
    if all(node.op_type != "BatchNormalization" for node in model.proto.graph.node):
        return None
    folded = onnx.ModelProto()
    folded.CopyFrom(model.proto)
    graph = folded.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    convolutions = {node.output[0]: node for node in graph.node if node.op_type == "Conv"}
    readers = Counter(name for node in graph.node for name in node.input)
    for norm in [node for node in graph.node if node.op_type == "BatchNormalization"]:
        conv = convolutions.get(norm.input[0])
        if conv is None or norm.input[0] in kept or readers[norm.input[0]] > 1:
            continue
        names = [*norm.input[1:], *filter(None, conv.input[1:])]
        if not all(name in constants for name in names):
            continue
        gamma, beta, mean, variance, weights, *bias = (model.array(constants[n]) for n in names)
        epsilon = next((a.f for a in norm.attribute if a.name == "epsilon"), _DEFAULT_EPSILON)
        gain = gamma / np.sqrt(variance + epsilon)
        conv.output[0] = norm.output[0]
        conv.input[1:] = [f"{norm.output[0]}/weights", f"{norm.output[0]}/bias"]
        graph.initializer.append(from_array((weights.T * gain).T, conv.input[1]))
        graph.initializer.append(from_array((sum(bias) - mean) * gain + beta, conv.input[2]))
        graph.node.remove(norm)
    return folded if len(graph.node) < len(model.proto.graph.node) else None
