"""A model in fp16, but for the nodes that are kept in fp32. Its inputs and outputs stay as they are."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto

from ...contracts.model import MIXED_PRECISION
from .editing import assemble, constants, fresh, inputs_of, opset_of, producers
from .model import OnnxModel
from .quantiser_calls import Call, blocking
from .subgraphs import captures, subgraphs
from .weights import Pack


def _half(array: NDArray[Any]) -> NDArray[np.float16]:
    """Finite constants stay finite, as masks must."""
    most = np.finfo(np.float16).max
    return np.where(np.isinf(array), array, np.clip(array, -most, most)).astype(np.float16)


class Halving:
    def __init__(self, model: OnnxModel, floats: set[str], pack: Pack) -> None:
        """`floats` are the float32 tensors that the model computes or takes."""
        self._model = model
        graph = model.proto.graph
        arrays = {name: model.array(tensor) for name, tensor in constants(graph).items()}
        self._weights = {name: pack.tensor(name, x) for name, x in arrays.items()}
        self._halves = {
            n: pack.tensor(n, _half(x)) for n, x in arrays.items() if x.dtype == np.float32
        }
        self._floats = floats | self._halves.keys()
        self._names = {*arrays, *producers(graph), *floats}
        self._pinned = {*model.outputs, *(name for n in graph.node for name in captures(n))}
        self._opset = opset_of(model.proto)
        found = ((node.name, self._operands(node)) for node in graph.node)
        self._narrowed = {name: operands for name, operands in found if operands is not None}
        self.nodes = list(self._narrowed)
        self.raisable: Mapping[str, int] = {}
        """No format lies between fp16 and fp32."""

    def _operands(self, node: onnx.NodeProto) -> list[int] | None:
        """The inputs that the node takes in fp16, or None if it has no fp16 form."""
        results = [i for i, name in enumerate(node.output) if name in self._floats]
        if node.op_type in ("Cast", "ConstantOfShape"):
            return [] if results else None
        if (
            node.domain not in ("", "ai.onnx")
            or node.op_type in ("Shape", "Size")
            or any(subgraphs(node))
        ):
            return None
        try:
            schema = onnx.defs.get_schema(node.op_type, self._opset)
        except onnx.defs.SchemaError:
            return None
        halves = {
            c.type_param_str
            for c in schema.type_constraints
            if "tensor(float16)" in c.allowed_type_strs
        }

        def kind(formals: Any, position: int) -> str:
            return str(formals[min(position, len(formals) - 1)].type_str)

        operands = [
            i
            for i, x in enumerate(node.input)
            if x in self._floats and kind(schema.inputs, i) in halves
        ]
        kinds = {kind(schema.inputs, i) for i in operands}
        follows = all(kind(schema.outputs, i) in kinds for i in results)
        if operands and follows and not node.op_type.startswith("Sequence"):
            return operands
        return None

    def build(self, promoted: Collection[str], raised: Collection[str] = ()) -> onnx.ModelProto:
        nodes: list[onnx.NodeProto] = []
        weights = dict(self._weights)
        forms: dict[tuple[str, bool], str] = {}
        """The name of a tensor in fp16 or in fp32."""

        def form(name: str, half: bool) -> str:
            """The tensor's name in one precision. A Cast is added if it exists only in the other."""
            is_missing = (name, half) not in forms and (half or (name, True) in forms)
            if is_missing and name not in weights:
                other = forms.get((name, not half), name)
                wanted = not half and name in self._pinned
                new = name if wanted else fresh(f"{name}_fp{16 if half else 32}", self._names)
                to = TensorProto.FLOAT16 if half else TensorProto.FLOAT
                nodes.append(onnx.helper.make_node("Cast", [other], [new], f"{new}/Cast", to=to))
                forms[name, half] = new
            if half and name in self._halves:
                forms[name, half] = fresh(f"{name}_fp16", self._names)
                weights[forms[name, half]] = self._halves[name]
            return forms.get((name, half), name)

        for original in self._model.proto.graph.node:
            node = onnx.NodeProto()
            node.CopyFrom(original)
            operands = None if node.name in promoted else self._narrowed.get(node.name)
            takes_any = node.op_type in ("Cast", "Shape", "Size")
            for i, name in enumerate(original.input):
                made_half = forms.get((name, True)) == name
                if name in self._floats and not (takes_any and made_half):
                    node.input[i] = form(name, half=i in (operands or ()))
            if operands is not None:
                for i, name in enumerate(original.output):
                    if name in self._floats:
                        if name in self._pinned:  # Under its own name it must stay in fp32.
                            node.output[i] = fresh(f"{name}_fp16", self._names)
                        forms[name, True] = node.output[i]
                self._narrow_attributes(node)
            nodes.append(node)
            for name in self._pinned.intersection(original.output):
                form(name, half=False)
        source = self._model.proto
        model = assemble(source, nodes, weights, inputs_of(self._model), source.graph.output)
        model.metadata_props.add(key=MIXED_PRECISION, value="fp16")
        return model

    def _narrow_attributes(self, node: onnx.NodeProto) -> None:
        if node.op_type == "Cast":
            next(a for a in node.attribute if a.name == "to").i = TensorProto.FLOAT16
        if node.op_type == "ConstantOfShape":
            value = self._model.array(node.attribute[0].t) if node.attribute else np.zeros(1)
            del node.attribute[:]
            node.attribute.append(
                onnx.helper.make_attribute("value", onnx.numpy_helper.from_array(_half(value)))
            )

    def halved(self) -> set[str]:
        """The tensors in fp16 if no node is promoted."""
        found: set[str] = set()
        for node in self._model.proto.graph.node:
            if node.name in self._narrowed:
                found.update(node.input[i] for i in self._narrowed[node.name])
                found.update(self._floats.intersection(node.output))
        return found

    def tensors(self, promoted: Collection[str]) -> list[str]:
        """What a converter must hold in fp32 for these nodes to be so."""
        nodes = (node for node in self._model.proto.graph.node if node.name in promoted)
        return [
            name for node in nodes for name in (*node.input, *node.output) if name in self._floats
        ]

    def calls(self, promoted: list[str], raised: list[str]) -> list[Call]:
        """The converters round a Constant node whoever reads it, unless it is listed too."""
        nodes = self._model.proto.graph.node
        read = {name for node in nodes if node.name in promoted for name in node.input}
        makers = [node for node in nodes if read.intersection(node.output)]
        held = [n.name for n in makers if n.op_type == "Constant" and n.output[0] in self._floats]
        return [blocking(promoted + held, bool(held) or any(n.name in promoted for n in makers))]
