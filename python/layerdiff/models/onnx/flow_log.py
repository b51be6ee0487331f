"""A model that logs the tensors inside its control flow, and reading that log.

Shapes may change from one iteration to the next, so each tensor is flattened and appended to a
vector of its own element type. A further vector, the index, says what was appended. The branches and
loops themselves stay as they are. Each append copies a Loop's log, so a full log takes no more tensors.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from ... import _core
from .functions import types_of
from .subgraphs import CONTROL_FLOW

_INDEX = 0  # Stands for the index among the element types. No tensor has this type.
_LOGGED = (
    TensorProto.FLOAT,
    TensorProto.FLOAT16,
    TensorProto.DOUBLE,
    TensorProto.INT64,
    TensorProto.INT32,
    TensorProto.BOOL,
    TensorProto.UINT8,
    TensorProto.INT8,
)
_FULL_INDEX = 10_000  # Numbers: 2,000 tensors of three axes. Chosen: they are judged in seconds.
_FULL_VECTOR = 2**23  # Values of one element type.


@dataclass
class Visit:
    """One run of a branch or of a loop's body."""

    graph: str
    tensors: dict[str, NDArray[Any]] = field(default_factory=dict)
    inner: dict[str, list[Visit]] = field(default_factory=dict)


class Log:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = onnx.ModelProto.FromString(model.SerializeToString())
        self.outputs: dict[str, dict[int, str]] = {}
        """The vectors of each outermost node, by element type."""
        self._types = {name: t.tensor_type.elem_type for name, t in types_of(model).items()}
        self._kinds = [_INDEX, *sorted(set(self._types.values()) & set(_LOGGED))]
        self._events: list[tuple[int, str, str, int]] = []
        """What each number in the index means: a depth, a node, and then either a subgraph that
        was entered and `_INDEX`, or a tensor and its element type."""
        self._numbers = itertools.count()
        graph = self.model.graph
        for node in [node for node in graph.node if node.op_type in CONTROL_FLOW]:
            self.outputs[node.name] = self._instrument(graph, node, 0)
        graph.output.extend(
            _vector(name, kind) for names in self.outputs.values() for kind, name in names.items()
        )

    def _add(self, graph: onnx.GraphProto, op: str, inputs: list[str], **attributes: Any) -> str:
        name = f"layerdiff_log_{next(self._numbers)}"
        graph.node.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def _constant(self, graph: onnx.GraphProto, values: list[int], kind: int = _INDEX) -> str:
        tensor = helper.make_tensor("", kind or TensorProto.INT64, [len(values)], values)
        return self._add(graph, "Constant", [], value=tensor)

    def _flat(self, graph: onnx.GraphProto, name: str) -> str:
        return self._add(graph, "Reshape", [name, self._constant(graph, [-1])])

    def _event(self, graph: onnx.GraphProto, *event: Any) -> str:
        self._events.append(event)
        return self._constant(graph, [len(self._events) - 1])

    def _instrument(
        self, outer: onnx.GraphProto, node: onnx.NodeProto, depth: int
    ) -> dict[int, str]:
        """Returns the node's vectors, as tensors of the `outer` graph."""
        results = {kind: f"layerdiff_log_{next(self._numbers)}" for kind in self._kinds}
        carried = len(node.input) - 2  # A Loop's first two are its count and its condition.
        for attribute in [a for a in node.attribute if a.HasField("g")]:
            body = attribute.g
            parts = self._parts(body, node.name, attribute.name, depth)
            if node.op_type == "Loop":
                # They go after the condition and the carried values.
                for offset, vector in enumerate(self._appended(body, parts)):
                    body.output.insert(1 + carried + offset, vector)
            else:
                body.output.extend(self._joined(body, parts))
        if node.op_type == "Loop":
            # The constants go first, since a graph must be in order.
            empty = onnx.GraphProto()
            node.input.extend(self._constant(empty, [], kind) for kind in self._kinds)
            for constant in empty.node:
                outer.node.insert(0, constant)
            node.output[:] = [*node.output[:carried], *results.values(), *node.output[carried:]]
            return results
        node.output.extend(results.values())
        for attribute in node.attribute:
            if attribute.name in ("scan_output_axes", "scan_output_directions"):
                attribute.ints.extend([0] * len(results))
        return {kind: self._flat(outer, name) for kind, name in results.items()}

    def _joined(
        self, graph: onnx.GraphProto, parts: dict[int, list[str]]
    ) -> list[onnx.ValueInfoProto]:
        return [
            _vector(
                self._add(graph, "Concat", [self._constant(graph, [], kind), *names], axis=0), kind
            )
            for kind, names in parts.items()
        ]

    def _appended(
        self, body: onnx.GraphProto, parts: dict[int, list[str]]
    ) -> list[onnx.ValueInfoProto]:
        """Makes a Loop's body carry the vectors, and returns them with `parts` appended. Once one is
        full, the index only notes that the body ran."""
        so_far = {kind: f"layerdiff_log_{next(self._numbers)}" for kind in parts}
        body.input.extend(_vector(name, kind) for kind, name in so_far.items())
        has_room = self._constant(body, [True], TensorProto.BOOL)
        for kind, name in so_far.items():
            limit = self._constant(body, [_FULL_INDEX if kind == _INDEX else _FULL_VECTOR])
            fits = self._add(body, "Less", [self._add(body, "Shape", [name]), limit])
            has_room = self._add(body, "And", [has_room, fits])

        def branch(added: dict[int, list[str]]) -> onnx.GraphProto:
            graph = onnx.GraphProto(name=f"layerdiff_log_{next(self._numbers)}")
            whole = {kind: [name, *added.get(kind, [])] for kind, name in so_far.items()}
            graph.output.extend(self._joined(graph, whole))
            return graph

        names = [f"{name}_next" for name in so_far.values()]
        everything, entry_only = branch(parts), branch({_INDEX: parts[_INDEX][:1]})
        body.node.append(
            helper.make_node(
                "If", [has_room], names, names[0], then_branch=everything, else_branch=entry_only
            )
        )
        return [_vector(name, kind) for kind, name in zip(so_far, names, strict=True)]

    def _parts(
        self, body: onnx.GraphProto, owner: str, key: str, depth: int
    ) -> dict[int, list[str]]:
        """What one run of `body` appends to each vector."""
        nodes = list(body.node)
        parts: dict[int, list[str]] = {kind: [] for kind in self._kinds}
        parts[_INDEX].append(self._event(body, depth, owner, key, _INDEX))
        for node in nodes:
            outputs = list(node.output)
            if node.op_type in CONTROL_FLOW:
                for kind, name in self._instrument(body, node, depth + 1).items():
                    parts[kind].append(name)
            for name in outputs:
                if (kind := self._types.get(name, 0)) in _LOGGED and node.op_type != "Constant":
                    shape = self._add(body, "Shape", [name])
                    parts[_INDEX] += [
                        self._event(body, depth, owner, name, kind),
                        self._add(body, "Shape", [shape]),
                        shape,
                    ]
                    parts[kind].append(self._flat(body, name))
        return parts

    def read(self, node: str, recording: _core.Recording) -> list[Visit]:
        vectors = {kind: recording.read(name) for kind, name in self.outputs[node].items()}
        index = iter(vectors[_INDEX].tolist())
        root = Visit("")
        open_visits = [root]
        for number in index:
            depth, owner, name, kind = self._events[number]
            if kind == _INDEX:
                open_visits[depth + 1 :] = [Visit(name)]
                open_visits[depth].inner.setdefault(owner, []).append(open_visits[-1])
                continue
            rank = next(index)
            shape = list(itertools.islice(index, rank))
            values, vectors[kind] = np.split(vectors[kind], [math.prod(shape)])
            open_visits[depth + 1].tensors[name] = values.reshape(shape)
        return root.inner.get(node, [])


def _vector(name: str, kind: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, kind or TensorProto.INT64, [None])
