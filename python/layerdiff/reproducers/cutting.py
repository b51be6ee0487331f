"""Cutting the blamed layer out of a model, with more and more of its neighbours."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from ..models.onnx.editing import QUANTISERS, assemble, constants, producers, reads
from ..models.onnx.inlining import rename_within
from ..models.onnx.model import OnnxModel

_ALL = 1 << 20
_WIDTHS = [
    (0, 0),
    (0, 1),
    (1, 0),
    (1, 1),
    (0, 2),
    (2, 2),
    (0, 4),
    (4, 4),
    (0, 16),
    (0, _ALL),
    (_ALL, _ALL),
]
"""How many layers above and below the blamed one a cut takes."""
_FORMS = (*QUANTISERS, "Cast", "Identity")


def value_info(name: str, array: NDArray[Any]) -> onnx.ValueInfoProto:
    kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    return onnx.helper.make_tensor_value_info(name, kind, array.shape)


class Cutter:
    def __init__(self, model: OnnxModel, seen: Collection[str]) -> None:
        """`seen` are the tensors whose values on the target are known."""
        self.model = model
        graph = model.proto.graph
        self.makers = producers(graph)
        self.readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        self._varying = {spec.name for spec in model.inputs}
        dynamic = set(self._varying)
        for node in graph.node:
            for name in reads(node):
                self.readers[name].append(node)
            if not dynamic.isdisjoint(reads(node)):
                dynamic.update(node.output)
            if node.op_type not in ("Shape", "Size") and not self._varying.isdisjoint(reads(node)):
                self._varying.update(node.output)
        self.seen = set(seen) & dynamic

    def regions(self, tensor: str, nodes: Collection[str]) -> Iterator[set[str]]:
        """Ever wider sets of the seen tensors that a cut computes."""
        core = {
            tensor,
            *(t for t in self.seen if t in self.makers and self.makers[t].name in nodes),
        }
        tried: list[set[str]] = []
        for above, below in _WIDTHS:
            region = self._grown(core, above, self._above) | self._grown(core, below, self._below)
            if region not in tried:
                tried.append(region)
                yield region

    def _above(self, tensor: str) -> list[str]:
        return [name for name in reads(self.makers[tensor]) if name in self.makers]

    def _below(self, tensor: str) -> list[str]:
        return [name for node in self.readers[tensor] for name in node.output if name]

    def _grown(
        self, core: set[str], steps: int, neighbours: Callable[[str], list[str]]
    ) -> set[str]:
        """Each step reaches the next seen tensors, through any unseen ones between."""
        visited, front = set(core), list(core)
        for _ in range(steps):
            if not front:
                break
            walk, front = front, []
            for tensor in walk:  # The list grows.
                for name in set(neighbours(tensor)) - visited:
                    visited.add(name)
                    if name in self.seen:
                        front.append(name)
                    else:
                        walk.append(name)
        return core | (visited & self.seen)

    def ends(self, region: set[str]) -> tuple[list[str], list[str]]:
        """The inputs and the outputs of the cut that computes `region`."""
        inputs, inner = set(), set()
        names = [name for tensor in region for name in reads(self.makers[tensor])]
        for name in names:
            if name in self.seen and name not in region:
                inputs.add(name)
            elif name not in inner:
                inner.add(name)
                if name in self.makers:
                    names += reads(self.makers[name])
        outputs = (region - inner) | (region & set(self.model.outputs))
        return sorted(inputs), [name for name in self.makers if name in outputs]

    def cut(
        self, inputs: Mapping[str, NDArray[Any]], outputs: list[str], fixed: Collection[str] = ()
    ) -> onnx.ModelProto:
        """The inputs that are `fixed` become constants. The outputs have no type yet."""
        proto, files = self.model.proto, self.model.files
        weights = constants(proto.graph)
        weights.update({name: onnx.numpy_helper.from_array(inputs[name]) for name in fixed})
        model = assemble(
            proto,
            proto.graph.node,
            weights,
            [value_info(name, x) for name, x in inputs.items()],
            [onnx.ValueInfoProto(name=name) for name in outputs],
        )
        model.graph.name = "reproducer"
        for node in model.graph.node:
            # They name the user's source files.
            node.ClearField("doc_string")
            node.ClearField("metadata_props")
        return files.inlined(model) if files else model

    def shapes_among(self, inputs: Collection[str]) -> set[str]:
        """Those that depend only on shapes, which runtimes expect to be constants."""
        found = set(inputs) - self._varying
        return found if len(found) < len(inputs) else set()

    def first_form(self, tensor: str) -> str:
        """The tensor before any quantiser or cast that leads to it."""
        while (node := self.makers.get(tensor)) and node.op_type in _FORMS:
            tensor = node.input[0]
        return tensor

    def real_form(self, tensor: str) -> str:
        """The tensor, or its dequantised form if it holds codes."""
        readers = (n for n in self.readers[tensor] if n.op_type == "DequantizeLinear")
        return next((node.output[0] for node in readers), tensor)


def counterpart(
    cut: onnx.ModelProto,
    target: Cutter,
    anchors: Mapping[str, str],
    inputs: Mapping[str, NDArray[Any]],
) -> tuple[onnx.ModelProto, dict[str, str]]:
    """The same stretch of the target's model, on the same inputs, and what in it was renamed.

    It starts before each input's quantiser. The inputs have been through that quantiser already,
    so a second pass does not change them.
    """
    forms = {name: target.first_form(anchors[name]) if name in anchors else name for name in inputs}
    outputs = {v.name: target.real_form(anchors.get(v.name, v.name)) for v in cut.graph.output}
    halves = any(
        t.data_type == onnx.TensorProto.FLOAT16 for t in target.model.proto.graph.initializer
    )
    given = {}
    for name, x in inputs.items():
        is_halved = halves and name in anchors and x.dtype == np.float32
        given[forms[name]] = x.astype(np.float16) if is_halved else x
    model = target.cut(
        given,
        list(outputs.values()),
        {forms[n] for n in inputs} - {forms[v.name] for v in cut.graph.input},
    )
    names = {form: name for name, form in forms.items()}
    names |= {form: name for name, form in outputs.items() if name not in producers(model.graph)}
    rename_within(model.graph, names)
    return model, names
