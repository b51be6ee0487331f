"""What a live target is given, where that must differ from what the reference computes."""

from __future__ import annotations

import math

import numpy as np
import onnx

from ...contracts.raw_form import channel_first
from ..onnx.subgraphs import sort_nodes
from .builder import Builder
from .operators.layout import inverse
from .recording import Node
from .step import Step
from .tensors import Encoding, Tensor
from .translation import Translation


def taps(translation: Translation) -> set[str]:
    """The tensors that QNN's graphs have too."""
    builder = translation.builder
    spared = {node.outputs[0] for node in translation.nodes if _is_made_again(node)}
    held = {name for tensor, name in builder.held.items() if tensor not in spared}
    return held | set(builder.output_names.values())


def _is_made_again(node: Node) -> bool:
    """Whether ONNX Runtime puts a node of its own in this one's place, and fails or leaves the next
    layer to the CPU if the result is tapped: a narrowing of indices, or codes in another layout."""
    result = node.outputs[0]
    if node.op == "Cast":
        return result.dtype == np.int32 and any(t.dtype == np.int64 for t in node.inputs)
    there = channel_first(len(result.shape))
    order = np.ravel(node.parameters.get("perm", ())).tolist()
    return bool(result.encoding) and order in (list(there), inverse(there))


def runnable(translation: Translation) -> onnx.ModelProto | None:
    """None if the model will do as it is. This changes the translation."""
    builder = translation.builder
    coded = [t for t in builder.output_names if t.encoding and t.encoding.axis is None and t.shape]
    if not coded and not translation.unknown:
        return None
    builder.nodes = [node for node in builder.nodes if not node.domain]
    for node in translation.unknown:
        _add_stand_in(Step(builder, node))
    for tensor in coded:
        _dequantise_apart(builder, tensor)
    model = translation.model()
    sort_nodes(model.graph)
    return model


def _add_stand_in(step: Step) -> None:
    """In place of an unknown node, its largest operand is repeated, so that the layers below have
    values to work on. Plain integers may be indices, so they are zeros."""
    held = step.builder.held
    operands = [t for t in step.node.inputs if t in held and t.size]
    source = max(operands, key=lambda tensor: tensor.size, default=None)
    for result in step.node.outputs:
        count = result.size
        if source and count and result.is_real:
            size = source.size
            values = step.inner("Reshape", held[source], step.constant([size]))
            if size < count:
                values = step.inner("Tile", values, step.constant([math.ceil(count / size)]))
            if size != count:
                values = step.inner("Slice", values, step.constant([0]), step.constant([count]))
            values = step.cast(step.moved(values, shape=result.shape), result.dtype)
        else:
            zero = onnx.numpy_helper.from_array(np.zeros(1, result.dtype))
            values = step.inner("ConstantOfShape", step.constant(result.shape), value=zero)
        step.rename(values, result)


def _dequantise_apart(builder: Builder, tensor: Tensor) -> None:
    """QNN's graph ends in codes. The HTP would fuse our dequantiser into the last layer, and then
    compute that layer otherwise. A dequantiser with a scale for each channel is left to the CPU."""
    assert tensor.encoding
    codes, output = builder.held[tensor], builder.output_names[tensor]
    builder.nodes = [node for node in builder.nodes if output not in node.output]
    if readers := [node for node in builder.nodes if output in node.input]:
        inner = builder.dequantise(codes, tensor.encoding)
        for node in readers:
            node.input[:] = [inner if name == output else name for name in node.input]
    channels = max(tensor.shape)
    scales, zero_points = tensor.encoding.scales, tensor.encoding.zero_points
    encoding = Encoding(scales * channels, zero_points * channels, tensor.shape.index(channels))
    builder.dequantise(codes, encoding, output)
