"""A QDQ model in which some nodes have their float weights back and their results unquantised, and
others have more bits."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

import onnx

from . import quantiser_calls as calls
from .editing import (
    QUANTISERS,
    assemble,
    constants,
    fresh,
    import_domains,
    inputs_of,
    packed,
    producers,
)
from .model import OnnxModel
from .weights import Pack
from .wider_quantisers import Wider, WiderQuantisers

_BEFORE_QUANTISER = re.compile(r"(_QuantizeLinear_Input|/float)$")


@dataclass
class _Unit:
    """What promoting one node of the quantised model changes."""

    position: int
    own: onnx.NodeProto
    """The same node in the user's model."""
    activation: onnx.NodeProto | None
    """A Relu or Clip that was dropped, since the quantiser's range did its work."""
    operands: dict[int, str] = field(default_factory=dict)
    """The user's weights and the graph's inputs, to read directly."""
    bypassed: dict[str, str] = field(default_factory=dict)
    """The result behind each dequantised tensor."""


class Unquantising:
    def __init__(self, model: OnnxModel, quantised: OnnxModel, pack: Pack) -> None:
        self._model, self._quantised = model, quantised
        graph = quantised.proto.graph
        self._weights = {n: packed(quantised, t, pack) for n, t in constants(graph).items()}
        self._makers = producers(graph)
        self._originals = constants(model.proto.graph)
        self._names = {*self._weights, *self._makers}
        self._floats = {name: fresh(name, self._names) for name in self._originals}
        for name, tensor in self._originals.items():
            self._weights[self._floats[name]] = packed(model, tensor, pack)
        self._readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in graph.node:
            if node.op_type in QUANTISERS:
                self._readers[node.input[0]].append(node)
        own = producers(model.proto.graph)
        self._own_tensors = {*own, *self._originals, *(spec.name for spec in model.inputs)}
        units = (self._unit(i, node, own) for i, node in enumerate(graph.node))
        self._units = {u.own.name: u for u in units if u and (u.operands or u.bypassed)}
        self.nodes = list(self._units)
        self._wider = WiderQuantisers(model, quantised, self.quantisers(), pack)
        self.raisable = {
            name: min(bits)
            for name in self.nodes
            if (
                bits := [self._wider.bits[x] for x in self.tensors([name]) if x in self._wider.bits]
            )
        }

    def _unit(
        self, position: int, node: onnx.NodeProto, makers: dict[str, onnx.NodeProto]
    ) -> _Unit | None:
        own = makers.get(_BEFORE_QUANTISER.sub("", node.output[0]))
        if node.op_type in QUANTISERS or own is None:
            return None
        activation = None
        if own.op_type != node.op_type and own.op_type in ("Relu", "Clip"):
            activation, own = own, makers.get(own.input[0])
        if own is None or own.op_type != node.op_type:
            return None
        bounds = [name for name in activation.input[1:] if name] if activation else []
        if any(name not in self._originals for name in bounds):
            return None
        unit = _Unit(position, own, activation)
        for i, (name, original) in enumerate(zip(node.input, own.input, strict=False)):
            source = name
            while (maker := self._makers.get(source)) and maker.op_type in QUANTISERS:
                source = maker.input[0]
            if source != name and source in self._weights and original in self._originals:
                if self._weights[source].dims == self._originals[original].dims:
                    unit.operands[i] = self._floats[original]
            elif source != name and source == original and source not in self._makers:
                unit.operands[i] = source
        for name in node.output:
            for quantiser in self._readers[name]:
                unit.bypassed |= {n.output[0]: name for n in self._readers[quantiser.output[0]]}
        return unit

    def build(self, promoted: Collection[str], raised: Collection[str] = ()) -> onnx.ModelProto:
        source = self._quantised.proto
        units = {self._units[name].position: self._units[name] for name in promoted}
        bypassed = {k: v for unit in units.values() for k, v in unit.bypassed.items()}
        # Overrides give a tensor one format, so all that read these weights and inputs get floats.
        floats = {operand for unit in units.values() for operand in unit.operands.values()}
        for reader in self._units.values():
            reads = source.graph.node[reader.position].input
            bypassed |= {reads[i]: x for i, x in reader.operands.items() if x in floats}
        outputs = set(self._quantised.outputs)
        wider = self.widened(promoted, raised).values()
        replacements = {node.output[0]: node for each in wider for node in each.nodes}
        weights = self._weights | {k: v for each in wider for k, v in each.weights.items()}
        nodes = []
        for position, original in enumerate(source.graph.node):
            node = onnx.NodeProto()
            node.CopyFrom(replacements.get(original.output[0], original))
            node.input[:] = [bypassed.get(name, name) for name in node.input]
            if (name := node.output[0]) in bypassed and name in outputs:
                node = onnx.helper.make_node("Identity", [bypassed[name]], [name], node.name)
            nodes.append(node)
            unit = units.get(position)
            if unit and unit.activation:
                node.output[0] = fresh(unit.activation.input[0], self._names)
                after = onnx.NodeProto()
                after.CopyFrom(unit.activation)
                after.input[:] = [
                    node.output[0],
                    *(self._floats.get(x, x) for x in after.input[1:]),
                ]
                after.output[0] = name
                nodes.append(after)
        model = assemble(source, nodes, weights, inputs_of(self._quantised), source.graph.output)
        import_domains(model)
        return model

    def widened(self, promoted: Collection[str], raised: Collection[str]) -> dict[str, Wider]:
        """The tensors that get more bits, by the user's names."""
        floats = set(self.tensors(promoted))
        names = [x for x in self.tensors(raised) if x in self._wider.bits and x not in floats]
        return {name: self._wider.of(name) for name in names}

    def quantisers(self) -> dict[str, onnx.NodeProto]:
        """The node that first states each tensor's encoding, by the user's name for the tensor."""
        nodes = self._quantised.proto.graph.node
        found: dict[str, onnx.NodeProto] = {}
        for node in nodes:
            name = _BEFORE_QUANTISER.sub("", node.input[0]) if node.input else ""
            if node.op_type == "QuantizeLinear" and name in self._own_tensors:
                found.setdefault(name, node)
        for unit in self._units.values():
            for i in unit.operands:
                first = self._makers[nodes[unit.position].input[i]]
                while (above := self._makers.get(first.input[0])) and above.op_type in QUANTISERS:
                    first = above
                found.setdefault(unit.own.input[i], first)
        return found

    def tensors(self, promoted: Collection[str]) -> list[str]:
        """What a converter must hold in floats for these nodes to be so, by the user's names."""
        found: list[str] = []
        for unit in (self._units[name] for name in promoted):
            found += [unit.own.input[i] for i in unit.operands]
            found += unit.own.output
            if unit.activation:
                found += unit.activation.output
        return found

    def calls(self, promoted: list[str], raised: list[str]) -> list[calls.Call]:
        nodes = self._quantised.proto.graph.node
        if all(node.op_type != "QuantizeLinear" for node in nodes):
            return calls.in_blocks(promoted, raised)
        # That quantiser leaves a tensor in float only if all the nodes that touch it are excluded.
        floats = set(self.tensors(promoted))
        touching = [
            node.name
            for node in self._model.proto.graph.node
            if node.op_type not in ("Constant", "Shape")
            and floats.intersection((*node.input, *node.output))
        ]
        wider = {name: each.override for name, each in self.widened(promoted, raised).items()}
        call = calls.with_overrides(calls.static(touching, self._model.proto.graph), wider)
        if len(touching) > len(promoted):
            note = f"the list has the nodes' neighbours too, or {call.tool} would round what they share"
            call = call._replace(notes=(note, *call.notes))
        return [call]
