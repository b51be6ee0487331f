"""A model that computes with codes, in which some of the float model's nodes are put back.

Between the tensors that both models share, each has nodes of its own. So the float ones can stand in
for the others, whatever those are: a dynamic quantiser and MatMulInteger, QLinearConv or MatMulNBits.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Container, Iterable, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx
from onnx.helper import make_node

from . import quantiser_calls as calls
from .editing import (
    assemble,
    cast,
    constants,
    fresh,
    import_domains,
    inputs_of,
    packed,
    producers,
    reads,
)
from .inlining import rename
from .model import OnnxModel
from .sharing import Codes, Kinds, shared_tensors
from .subgraphs import sort_nodes
from .weights import Pack
from .wider_blocks import PACKED, WIDE_BITS, bits_of, widened, wider_weights_among

_ON_CODES = re.compile(r"Q[A-Z]|DynamicQuantize|.*Integer|MatMul(NBits|Bnb4)|GatherBlockQuantized")
_RENAMED = re.compile(r"(.+)_(?:quant|Q\d|Bnb4)")
"""How the quantisers name the node that they make of another."""


def computes_with_codes(model: OnnxModel) -> bool:
    return any(_ON_CODES.match(node.op_type) for node in model.proto.graph.node)


@dataclass
class _Unit:
    """The two ways to get from shared tensors to the next."""

    results: list[str]
    own: list[onnx.NodeProto]
    quantised: list[onnx.NodeProto]
    """Only those that read or make codes."""

    def names_before(self) -> list[str]:
        """Of the nodes that the quantiser was given. It may first have made a MatMul of a Gemm."""
        own = [node.name for node in self.own]
        names = []
        for node in self.quantised:
            if node.name in own:
                names.append(node.name)
            elif renamed := _RENAMED.fullmatch(node.name):
                names.append(renamed[1])
        return names or own[:1]


def _above(
    tensors: Iterable[str], makers: Mapping[str, onnx.NodeProto], border: Container[str]
) -> list[onnx.NodeProto]:
    """The nodes that make these tensors from those of the border, the last first."""
    found: dict[str, onnx.NodeProto] = {}
    needed = list(tensors)
    for name in needed:  # The list grows as the graph is walked upwards.
        if (node := makers.get(name)) and node.name not in found:
            found[node.name] = node
            needed += [x for x in reads(node) if x not in border]
    return list(found.values())


def _dequantised(codes: Codes, result: str) -> list[onnx.NodeProto]:
    """Spelled out. Between DequantizeLinear and QuantizeLinear, a runtime quantises a node again."""
    levels, zero, steps = (f"{result}/{part}" for part in ("levels", "zero", "steps"))
    return [
        cast(codes.tensor, levels, np.dtype(np.float32)),
        cast(codes.zero_point, zero, np.dtype(np.float32)),
        make_node("Sub", [levels, zero], [steps], f"{steps}/Sub"),
        make_node("Mul", [steps, codes.scale], [result], f"{result}/Mul"),
    ]


class Restoring:
    def __init__(
        self, model: OnnxModel, quantised: OnnxModel, ours: Kinds, theirs: Kinds, pack: Pack
    ) -> None:
        """The two models have the same opset. `ours` and `theirs` describe their tensors."""
        self._model, self._quantised, self._ours, self._pack = model, quantised, ours, pack
        source, graph = model.proto.graph, quantised.proto.graph
        self._shared = shared_tensors(source, graph, ours, theirs)
        self._originals, self._constants = constants(source), constants(graph)
        self._weights = {n: packed(quantised, t, pack) for n, t in self._constants.items()}
        self._taken = {*self._weights, *quantised.computed, *theirs}
        self._float_weights = cache(self._add_float_weights)
        self._wider = cache(self._add_wider_node)
        self._units = self._find_units(theirs)
        self.nodes = list(self._units)
        self._narrow = {
            name: found
            for name, unit in self._units.items()
            if (found := wider_weights_among(unit.quantised, unit.own, self._originals))
        }
        """The node with 4-bit weights in each unit that has one, and the name of the float ones."""
        self.raisable = dict.fromkeys(self._narrow, WIDE_BITS)
        bits = [bits_of(node) for node in graph.node if node.op_type in (*PACKED, "MatMulBnb4")]
        self.packed_precision = f"int{min(bits)}" if bits else None

    def _find_units(self, theirs: Kinds) -> dict[str, _Unit]:
        source, graph = self._model.proto.graph, self._quantised.proto.graph
        own_makers = {k: v for k, v in producers(source).items() if k not in self._originals}
        makers, shared = producers(graph), self._shared
        border = {name for name, form in shared.items() if form.dtype}
        border |= {form.codes.tensor for form in shared.values() if form.codes}
        codes = {name for name, kind in theirs.items() if kind.holds_codes}
        units: dict[str, _Unit] = {}
        for node in source.node:
            results = [name for name in node.output if name in shared]
            forms = [held.tensor if (held := shared[name].codes) else name for name in results]
            on_codes = [
                n
                for n in _above(forms, makers, border)
                if _ON_CODES.match(n.op_type) or codes.intersection((*n.input, *n.output))
            ]
            if on_codes:
                unit = _Unit(results, _above(results, own_makers, shared), on_codes)
                # A Conv with its dropped Relu goes by the Conv's name.
                known = set(unit.names_before()) - units.keys()
                units[next((n.name for n in unit.own if n.name in known), node.name)] = unit
        return units

    def _add_float_weights(self, name: str) -> str:
        """Returns their name in the variants. A namesake may have been transposed or rescaled."""
        own, namesake = self._originals[name], self._constants.get(name)
        is_alike = namesake is not None and namesake.data_type == own.data_type
        if is_alike and np.array_equal(
            self._model.array(own), self._quantised.array(self._constants[name])
        ):
            return name
        new = self._free(name, "float")
        self._weights[new] = packed(self._model, own, self._pack)
        return new

    def _add_wider_node(self, unit: str) -> onnx.NodeProto:
        node, original = self._narrow[unit]
        scale_type = self._constants[node.input[2]].data_type
        wide, arrays = widened(node, self._model.array(self._originals[original]), scale_type)
        self._weights |= {name: self._pack.tensor(name, x) for name, x in arrays.items()}
        return wide

    def _free(self, name: str, role: str) -> str:
        return fresh(f"{name}/{role}", self._taken) if name in self._taken else name

    def build(self, promoted: Collection[str], raised: Collection[str] = ()) -> onnx.ModelProto:
        restored, replaced = self._restored([self._units[name] for name in promoted])
        wider = {self._narrow[name][0].name: self._wider(name) for name in raised}
        own_names = {node.name for node in restored}
        source = self._quantised.proto
        nodes = []
        for original in source.graph.node:
            node = onnx.NodeProto()
            node.CopyFrom(wider.get(original.name, original))
            node.output[:] = [f"{x}/unused" if x in replaced else x for x in node.output]
            if node.name in own_names:
                node.name += "/quantised"
            nodes.append(node)
        inputs = inputs_of(self._quantised)
        model = assemble(source, nodes + restored, self._weights, inputs, source.graph.output)
        sort_nodes(model.graph)
        import_domains(model)
        return model

    def _restored(self, units: list[_Unit]) -> tuple[list[onnx.NodeProto], set[str]]:
        """The float nodes with what joins them to the rest, and the tensors that they now make."""
        wanted = {node.name for unit in units for node in unit.own}
        own = [node for node in self._model.proto.graph.node if node.name in wanted]
        names = {x: self._free(x, "float") for node in own for x in node.output if x}
        joints, replaced = [], set()
        for name in sorted(name for unit in units for name in unit.results):
            dtype, codes = self._shared[name]
            if dtype is not None:
                replaced.add(name)
                if dtype == self._ours[name].dtype:
                    names[name] = name
                else:
                    joints.append(cast(names[name], name, dtype))
            if codes:
                replaced.add(codes.tensor)
                operands = [names[name], codes.scale, codes.zero_point]
                label = f"{name}/QuantizeLinear"
                joints.append(make_node("QuantizeLinear", operands, [codes.tensor], label))
        for name in dict.fromkeys(x for node in own for x in reads(node) if x not in names):
            names[name], joint = self._operand(name)
            joints += joint
        nodes = []
        for original in own:
            nodes.append(node := onnx.NodeProto())
            node.CopyFrom(original)
            rename(node, names)
        return nodes + joints, replaced

    def _operand(self, name: str) -> tuple[str, list[onnx.NodeProto]]:
        """The name under which a float node reads this tensor, and the nodes that make that."""
        if name in self._originals:
            return self._float_weights(name), []
        if name not in self._shared:  # An input that the quantised model lacks is refused later.
            return name, []
        (dtype, codes), new = self._shared[name], self._free(name, "float")
        if codes:
            return new, _dequantised(codes, new)
        if dtype == self._ours[name].dtype:
            return name, []
        return new, [cast(name, new, self._ours[name].dtype)]

    def calls(self, promoted: list[str], raised: list[str]) -> list[calls.Call]:
        by_tool: dict[str, list[str]] = {calls.IN_BLOCKS: []} if raised else {}
        for unit in (self._units[name] for name in promoted):
            by_tool.setdefault(self._tool(unit), []).extend(unit.names_before())
        wider = [before for name in raised for before in self._units[name].names_before()]
        found = []
        for tool, names in by_tool.items():
            if tool == calls.IN_BLOCKS:
                found += calls.in_blocks(names, wider)
            elif tool == calls.STATIC:
                found.append(calls.static(names, self._model.proto.graph))
            else:
                found.append(calls.excluding(tool, names))
        return found

    def _tool(self, unit: _Unit) -> str:
        operators = {node.op_type for node in unit.quantised}
        if operators.intersection(PACKED):
            return calls.IN_BLOCKS
        if "MatMulBnb4" in operators:
            return calls.BNB4
        everywhere = (node.op_type for node in self._quantised.proto.graph.node)
        is_static = any(name.startswith(("QLinear", "QGemm")) for name in everywhere)
        return calls.STATIC if is_static else calls.DYNAMIC
