"""What Qualcomm's converter made of a model: which tensor is which, and how each is quantised."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
import onnx
from numpy.typing import NDArray

from ... import _core
from ...contracts.model import Model
from ...contracts.raw_form import RawForm, possible_orders
from ...models.onnx.model import require_onnx
from . import intake
from .folding import fold_batch_norms
from .metadata import Metadata
from .net_json import BIAS_BITS, Net, Node, Quantiser

_Node = TypeVar("_Node")
_LAYOUT_SUFFIX = re.compile(r"[._](nchw|nhwc|ncf|nfc|ncdhw|ndhwc|ntf|tnf|nontrivial)$")
_MOVES = {"Transpose", "Reshape", "Squeeze", "ExpandDims"}
# The converter adds a bias of zeros where the model has none, and its range is below this.
_ZERO_BIAS_RANGE = 1e-3
# How far the end of a calibrated range may lie from the largest weight: steps, and a share of it.
_SLACK_STEPS, _SLACK_SHARE = 2, 0.02


class Lowering:
    def __init__(self, model: Model, net: Net | None, names: Mapping[str, str]) -> None:
        model = require_onnx(model, "a result of qnn-net-run")
        self.net = net
        self.graph: _core.Graph | None = None
        """The model with the converter's quantisers, unless it has its own."""
        self.opaque: dict[str, str] = {}
        self.model = model
        self._names = names
        self._encoded: set[str] = set()
        graph = model.proto.graph
        self._known = [
            *(spec.name for spec in model.inputs),
            *(o for n in graph.node for o in n.output),
        ]
        self._readers = {name: node for node in graph.node for name in node.input[:1]}
        self._dequantised = {n.output[0] for n in graph.node if n.op_type == "DequantizeLinear"}
        self.outputs = {value.name for value in graph.output}
        self.aligned = (
            self.align(n for n, t in net.tensors.items() if not t.is_static) if net else {}
        )
        """The model's name for each of the converter's."""
        if net and not self.outputs <= set(self.aligned.values()):
            missing = min(self.outputs - set(self.aligned.values()))
            raise _core.InputError(
                f"{net.file} has no tensor for the output '{missing}'; it belongs to another model, or needs --map"
            )
        if net and all(not node.op_type.endswith("uantizeLinear") for node in graph.node):
            self._quantise(net)

    def align(self, names: Iterable[str]) -> dict[str, str]:
        """The model's name for each of the converter's `names` that has one.

        The converter's copy of a tensor in another layout is used only if the tensor itself is missing.
        """
        listed = list(names)
        given = {name: own for name, own in self._names.items() if name in listed}
        found = {name: own for own, name in _core.match_names(self._known, listed, given).items()}
        rest = {_LAYOUT_SUFFIX.sub("", name): name for name in listed if name not in found}
        copies = _core.match_names(self._known, list(rest), {})
        taken = set(found.values())
        return found | {rest[name]: own for own, name in copies.items() if own not in taken}

    def is_copy(self, name: str, others: Container[str]) -> bool:
        return _LAYOUT_SUFFIX.sub("", name) in others

    def tap(self, own: str, quantised: bool) -> str:
        """The name, in the graph that the target runs, of the real numbers in a tensor's file."""
        if own in self.outputs and (own in self._encoded or own in self._dequantised):
            return own
        if own in self._encoded:
            return f"{own}/dequantised"
        name = own
        while quantised and (reader := self._readers.get(name)):
            if reader.op_type not in ("QuantizeLinear", "DequantizeLinear"):
                break
            name = reader.output[0]
            if reader.op_type == "DequantizeLinear":
                return name
        return own

    def input_forms(
        self, recorded: Mapping[str, RawForm] = {}, shapes: intake.Shapes = intake.AS_DECLARED
    ) -> dict[str, RawForm]:
        """By the converter's JSON. A run's metadata, if `recorded`, has the last word on names and order."""
        theirs = self.net.inputs if self.net else {}
        if recorded:
            same = _core.match_names(list(theirs), list(recorded), {})
            theirs = {**recorded, **{label: theirs[name] for name, label in same.items()}}
        return intake.input_forms(self.model, theirs, self._names, shapes)

    def fits(self, graph: Metadata) -> bool:
        """Whether a graph of the tool could be this model, by its outputs and its inputs."""
        paired = intake.pair_inputs(self.model, list(graph.inputs), self._names)
        return (
            self.outputs <= set(self.align(graph.outputs).values())
            and len(paired) == len(graph.inputs)
            and all(
                possible_orders(spec.shape, graph.inputs[paired[spec.name]].shape)
                for spec in self.model.inputs
                if spec.name in paired and spec.shape is not None
            )
        )

    def _quantise(self, net: Net) -> None:
        quantisers = {
            own: quantiser
            for name, own in self.aligned.items()
            if (quantiser := net.tensors[name].quantiser) and quantiser.bits < BIAS_BITS
        }
        if not quantisers:
            return
        self._encoded = set(quantisers)
        folded = fold_batch_norms(self.model, set(self.aligned.values()))
        model = self.model.rewritten(folded) if folded else self.model
        quantisers.update(self._weights(net, model.proto.graph))
        self.graph = _core.quantised(
            model.graph,
            {
                name: _core.TensorEncoding(q.bits, q.scales, q.zero_points, 0)
                for name, q in quantisers.items()
            },
        )

    def _weights(self, net: Net, graph: onnx.GraphProto) -> Iterator[tuple[str, Quantiser]]:
        """Pairs the static tensors of each fused node with constants of the nodes that it stands for.

        Names are no guide, since the converter renames, shares and rescales weights.
        """
        constants = {tensor.name: tensor for tensor in graph.initializer}
        constants.update(
            {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
        )
        theirs = {name: node for node in net.nodes for name in node.outputs}
        ours = {name: node for node in graph.node for name in node.output}
        anchors = set(self.aligned.values())
        for name, own in self.aligned.items():
            nodes = _above(name, theirs, lambda node: node.inputs, self.aligned)
            candidates = {
                operand: self.model.array(constants[operand])
                for node in _above(own, ours, lambda node: node.input, anchors)
                for operand in node.input
                if operand in constants and constants[operand].data_type == onnx.TensorProto.FLOAT
            }
            for static in (operand for node in nodes for operand in node.inputs):
                tensor = net.tensors[static]
                quantiser = tensor.quantiser
                if not tensor.is_static or not quantiser or quantiser.bits >= BIAS_BITS:
                    continue
                size = np.prod(tensor.form.shape or ())
                fitting = [
                    n for n, x in candidates.items() if x.size == size and _covers(quantiser, x)
                ]
                if fitting:
                    del candidates[fitting[0]]
                    yield fitting[0], quantiser
                elif quantiser.largest > _ZERO_BIAS_RANGE:
                    self.opaque[self.tap(own, True)] = (
                        f"the converter made new weights for it ({static})"
                    )
            if inner := _requantised_inside(nodes, net):
                self.opaque[self.tap(own, True)] = (
                    f"QNN quantises a tensor inside it that the model lacks ({inner})"
                )


def _above(
    tensor: str,
    producers: Mapping[str, _Node],
    inputs: Callable[[_Node], Iterable[str]],
    cuts: Container[str],
) -> list[_Node]:
    """The nodes from a tensor up to the nearest cuts, its producer first."""
    names = [tensor]
    for name in names:
        if name in producers:
            names += [n for n in inputs(producers[name]) if n not in cuts and n not in names]
    return [producers[name] for name in names if name in producers]


def _covers(quantiser: Quantiser, values: NDArray[Any]) -> bool:
    """Whether the encoding is one that calibration would give these values."""
    slack = _SLACK_STEPS * max(quantiser.scales) + _SLACK_SHARE * quantiser.largest
    return quantiser.overridden or abs(float(np.abs(values).max()) - quantiser.largest) <= slack


def _requantised_inside(nodes: list[Node], net: Net) -> str | None:
    moved = {name for node in nodes if node.op in _MOVES for name in (*node.inputs, *node.outputs)}
    inner = (name for node in nodes[1:] for name in node.outputs)
    return next((name for name in inner if net.tensors[name].quantiser and name not in moved), None)
