"""An ONNX graph in the core's JSON form."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import AttributeProto, TensorProto

from ... import _core
from ...contracts.model_format import OutsideEvaluator
from .evaluator import evaluate_node
from .functions import Functions, opsets_of
from .subgraphs import CONTROL_FLOW, captures, defined_in

SHOWN_AS = "layerdiff.shown_as"
"""The key in a node's metadata of the name that its operator has in the user's own format."""

# ONNX's numbers for the element types that the core has. Strings, complex numbers and some of the
# smallest floats are not among them.
_NUMERIC = {*range(1, 8), *range(9, 14), *range(16, 23), 25, 26}


class Translator:
    def __init__(
        self,
        model: onnx.ModelProto,
        outside: OutsideEvaluator,
        array: Callable[[TensorProto], NDArray[Any]],
    ) -> None:
        self.tensors: dict[str, NDArray[Any]] = {}
        self._model = model
        self._outside = outside
        self._array = array
        self._functions = Functions(model)
        self._native = set(_core.operators())

    def graph(self, input_types: Mapping[str, str]) -> dict[str, Any]:
        document = self._graph(self._model.graph, opsets_of(self._model), top=True)
        document["inputs"] = [{"name": name, "type": dtype} for name, dtype in input_types.items()]
        document["outputs"] = list(dict.fromkeys(document["outputs"]))
        return document

    def _graph(self, graph: onnx.GraphProto, opsets: dict[str, int], top: bool) -> dict[str, Any]:
        outputs = [value.name for value in graph.output]
        constants = {tensor.name: self._tensor(tensor) for tensor in graph.initializer}
        constants.update({sparse.values.name: "" for sparse in graph.sparse_initializer})
        # A Constant node is a weight like any other, and no layer.
        kept = []
        for node in self._nodes(graph.node, opsets, top):
            value = node["attributes"].get("value", {}).get("tensor")
            if node["op"] == "Constant" and value and node["outputs"][0] not in outputs:
                constants[node["outputs"][0]] = value
            else:
                kept.append(node)
        return {"outputs": outputs, "constants": constants, "nodes": kept}

    def _subgraph(
        self, graph: onnx.GraphProto, captured: list[str], opsets: dict[str, int], top: bool
    ) -> dict[str, Any]:
        """Every tensor that the node captures becomes a further input. If the subgraph uses that
        name for a tensor of its own, the input gets another name and is never read."""
        own = defined_in(graph)
        names = [
            *(value.name for value in graph.input),
            *(f"{name}/outer" if name in own else name for name in captured),
        ]
        return {**self._graph(graph, opsets, top), "inputs": [{"name": name} for name in names]}

    def _nodes(
        self, nodes: Iterable[onnx.NodeProto], opsets: dict[str, int], top: bool
    ) -> list[dict[str, Any]]:
        listed = list(nodes)
        return [
            self._node(node, name, opsets, top)
            for node, name in zip(listed, unique_names(listed), strict=True)
        ]

    def _node(
        self, node: onnx.NodeProto, name: str, opsets: dict[str, int], top: bool
    ) -> dict[str, Any]:
        domain = "" if node.domain == "ai.onnx" else node.domain
        attributes = {attribute.name: self._attribute(attribute) for attribute in node.attribute}
        for note in node.metadata_props:
            if note.key == SHOWN_AS:
                attributes[SHOWN_AS] = {"string": note.value}
        entry: dict[str, Any] = {
            "name": name,
            "op": node.op_type,
            "domain": domain,
            "opset": opsets.get(domain, 1),
            "inputs": [*node.input, *captures(node)],
            "outputs": list(node.output),
            "attributes": {key: value for key, value in attributes.items() if value},
            "origin": self._outside.register(partial(evaluate_node, node, opsets, self._model)),
        }
        if not node.output:
            raise ValueError(f"node '{name}' has no output")
        operator = f"{domain}.{node.op_type}" if domain else node.op_type
        if operator in CONTROL_FLOW:
            captured = captures(node)
            attributes = {**entry["attributes"], "captured": {"int": len(captured)}}
            graphs = {
                a.name: self._subgraph(a.g, captured, opsets, top)
                for a in node.attribute
                if a.HasField("g")
            }
            entry.update(attributes=attributes, graphs=graphs)
        elif operator not in self._native:
            body = self._functions.body(node, opsets, top)
            if body is not None:
                entry["body"] = {
                    "inputs": [{"name": formal} for formal in body.input],
                    "outputs": list(body.output),
                    # An output that was not asked for keeps its place, without a value.
                    "constants": dict.fromkeys(
                        set(body.output) - {o for n in body.node for o in n.output}, ""
                    ),
                    "nodes": self._nodes(body.node, {**opsets, **opsets_of(body)}, top=False),
                }
        return entry

    def _attribute(self, attribute: AttributeProto) -> dict[str, Any] | None:
        """None for kinds that only the outside evaluator reads."""
        match attribute.type:
            case AttributeProto.INT:
                return {"int": attribute.i}
            case AttributeProto.INTS:
                return {"ints": list(attribute.ints)}
            case AttributeProto.FLOAT:
                return {"float": _real(attribute.f)}
            case AttributeProto.FLOATS:
                return {"floats": [_real(value) for value in attribute.floats]}
            case AttributeProto.STRING:
                return {"string": attribute.s.decode(errors="replace")}
            case AttributeProto.STRINGS:
                return {"strings": [s.decode(errors="replace") for s in attribute.strings]}
            case AttributeProto.TENSOR if attribute.t.data_type in _NUMERIC:
                return {"tensor": self._tensor(attribute.t)}
        return None

    def _tensor(self, tensor: TensorProto) -> str:
        """The tensor's key in `tensors`. It is empty for a type that the core lacks."""
        if tensor.data_type not in _NUMERIC:
            return ""
        key = str(len(self.tensors))
        self.tensors[key] = self._array(tensor)
        return key


def _real(value: float) -> float | str:
    return value if math.isfinite(value) else str(value)


def unique_names(nodes: list[onnx.NodeProto]) -> Iterator[str]:
    """A node without a name, or with a used one, gets its position."""
    given = {node.name for node in nodes}
    used: set[str] = set()
    for position, node in enumerate(nodes):
        name = node.name
        while not name or name in used or (name != node.name and name in given):
            name = f"{name or node.op_type}_{position}"
        used.add(name)
        yield name
