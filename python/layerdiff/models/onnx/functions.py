"""Operators that ONNX defines as a function of other operators."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto


def opsets_of(proto: onnx.ModelProto | FunctionProto) -> dict[str, int]:
    return {
        "" if entry.domain == "ai.onnx" else entry.domain: entry.version
        for entry in proto.opset_import
    }


class Functions:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model

    def body(self, node: NodeProto, opsets: dict[str, int], top: bool) -> FunctionProto | None:
        """The node's definition with its attributes filled in.

        Some definitions depend on the operands' types. Those are known only for a node of the
        model itself (`top`), and not for one inside another definition.
        """
        opset = opsets.get(node.domain, 1)
        try:
            schema: Any = onnx.defs.get_schema(node.op_type, opset, node.domain)
        except onnx.defs.SchemaError:
            return None
        if schema.has_function:
            serialised = schema.get_function_with_opset_version(
                _pick(schema.function_opset_versions, opset)
            )
        elif (
            schema.has_context_dependent_function
            and top
            and all(name in self._types for name in node.input)
        ):
            types = [self._types[name].SerializeToString() for name in node.input]
            version = _pick(schema.context_dependent_function_opset_versions, opset)
            serialised = schema.get_context_dependent_function_with_opset_version(
                version, node.SerializeToString(), types
            )
        else:
            return None
        function = FunctionProto.FromString(serialised)
        defaults = [attribute.default_value for attribute in schema.attributes.values()]
        return bound(function, node, defaults) if function.node else None

    @cached_property
    def _types(self) -> dict[str, onnx.TypeProto]:
        return types_of(self._model)


def types_of(model: onnx.ModelProto) -> dict[str, onnx.TypeProto]:
    """As far as ONNX can infer them, in subgraphs too."""
    try:
        graphs = [onnx.shape_inference.infer_shapes(model).graph]
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        graphs = [model.graph]
    types = {"": onnx.TypeProto()}
    for graph in graphs:
        graphs += [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
        for tensor in graph.initializer:
            types[tensor.name] = onnx.helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        for value in (*graph.input, *graph.value_info, *graph.output):
            if value.HasField("type"):
                types[value.name] = value.type
    return types


def _pick(versions: list[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def bound(
    function: FunctionProto, call: NodeProto, defaults: Iterable[AttributeProto]
) -> FunctionProto:
    """A copy of the function, with the call's attributes in place of the references to them."""
    values = {attribute.name: attribute for attribute in (*defaults, *call.attribute)}
    copy = FunctionProto()
    copy.CopyFrom(function)
    _fill(copy.node, values)
    return copy


def _fill(nodes: Iterable[NodeProto], values: dict[str, AttributeProto]) -> None:
    for node in nodes:
        for attribute in list(node.attribute):
            name, wanted = attribute.name, attribute.ref_attr_name
            if not wanted:
                _fill(attribute.g.node, values)
            elif wanted in values:
                attribute.CopyFrom(values[wanted])
                attribute.name = name
            else:
                node.attribute.remove(attribute)
