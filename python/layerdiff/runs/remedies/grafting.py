"""A converted model in which some nodes are again as the user's model has them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import onnx

from ..._core import InputError
from ...models.onnx.editing import assemble, cast, constants, inputs_of, reads
from ...models.onnx.functions import opsets_of
from ...models.onnx.model import OnnxModel
from ...models.onnx.subgraphs import subgraphs

Types = Mapping[str, np.dtype[Any]]

_SUFFIX = "/restored"


def shared_tensors(source: OnnxModel, converted: OnnxModel, names: Collection[str]) -> list[str]:
    """What the nodes read or make that the converted model has too, under the same name."""
    known = {*converted.computed, *(spec.name for spec in converted.inputs)}
    known -= constants(source.proto.graph).keys()
    nodes = [node for node in source.proto.graph.node if node.name in names]
    return sorted({name for node in nodes for name in (*node.input, *node.output)} & known)


def grafted(
    source: OnnxModel, converted: OnnxModel, names: Collection[str], ours: Types, theirs: Types
) -> onnx.ModelProto:
    """`ours` and `theirs` are the types that the shared tensors have in the two models."""
    own = [node for node in source.proto.graph.node if node.name in names]
    _require_same_meaning(own, source, converted)
    own_weights = constants(source.proto.graph)
    made = {name for node in own for name in node.output if name}
    weights = constants(converted.proto.graph)
    nodes = []
    for name in {name for node in own for name in node.input if name} - made:
        if name in own_weights:
            weights[name + _SUFFIX] = onnx.numpy_helper.from_array(source.array(own_weights[name]))
        elif name in theirs:
            nodes.append(cast(name, name + _SUFFIX, ours[name]))
        else:
            raise InputError(f"{converted.name} has no tensor '{name}'")
    nodes += [_renamed(node) for node in own]

    replaced = {name: name for name in made if name in theirs}
    replaced |= _dequantised_again(converted.proto.graph, replaced)
    nodes += [cast(name + _SUFFIX, to, theirs[name]) for to, name in replaced.items()]
    for original in converted.proto.graph.node:
        node = onnx.NodeProto()
        node.CopyFrom(original)
        node.output[:] = [f"{name}/unused" if name in replaced else name for name in node.output]
        nodes.append(node)
    like = converted.proto
    return assemble(like, _in_order(nodes), weights, inputs_of(converted), like.graph.output)


def _require_same_meaning(
    nodes: Iterable[onnx.NodeProto], source: OnnxModel, converted: OnnxModel
) -> None:
    def version(node: onnx.NodeProto, model: OnnxModel) -> int | None:
        opset = opsets_of(model.proto).get(node.domain)
        if opset is None or not onnx.defs.has(node.op_type, opset, node.domain):
            return opset
        return int(onnx.defs.get_schema(node.op_type, opset, node.domain).since_version)

    for node in nodes:
        if any(subgraphs(node)) or version(node, source) != version(node, converted):
            raise InputError(f"the node {node.name} cannot be put into {converted.name}")


def _dequantised_again(graph: onnx.GraphProto, tensors: Collection[str]) -> dict[str, str]:
    """For each tensor that is one of `tensors` after a quantiser and a dequantiser, which one."""
    codes = {
        node.output[0]: node.input[0]
        for node in graph.node
        if node.op_type == "QuantizeLinear" and node.input[0] in tensors
    }
    return {
        node.output[0]: codes[node.input[0]]
        for node in graph.node
        if node.op_type == "DequantizeLinear" and node.input[0] in codes
    }


def _renamed(original: onnx.NodeProto) -> onnx.NodeProto:
    node = onnx.NodeProto()
    node.CopyFrom(original)
    node.name += _SUFFIX
    node.input[:] = [name and name + _SUFFIX for name in node.input]
    node.output[:] = [name and name + _SUFFIX for name in node.output]
    return node


def _in_order(nodes: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    makers = {name: i for i, node in enumerate(nodes) for name in node.output}
    needs = {i: [makers[x] for x in reads(node) if x in makers] for i, node in enumerate(nodes)}
    try:
        return [nodes[i] for i in TopologicalSorter(needs).static_order()]
    except CycleError:
        raise InputError("the two models use the same names in another order") from None
