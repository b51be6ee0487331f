"""Recorded graphs as one ONNX model."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper

from .builder import Builder, Inexpressible
from .c_source import SourceError
from .operators import PACKAGE, RULES
from .recording import Graph, Node
from .step import Step
from .tensors import Tensor

_OPSET = 21  # The first with quantisers of 4 and 16 bits.
_OPSET_WITH_RMS_NORM = 23
_IR_VERSION = 10
# What a rule or onnx raises when a node's shapes and parameters do not go together.
_INCONSISTENT = (
    ValueError,
    TypeError,
    IndexError,
    ArithmeticError,
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
)


class Translation:
    def __init__(self, graphs: Sequence[Graph], links: Mapping[Tensor, Tensor]) -> None:
        """`links` gives the output of an earlier graph that an input of a later one is read from."""
        nodes = [(graph, node) for graph in graphs for node in graph.nodes]
        has_rms_norm = any(node.op == "RmsNorm" for _, node in nodes)
        self._builder = builder = Builder(_OPSET_WITH_RMS_NORM if has_rms_norm else _OPSET)
        self._graphs = graphs
        self._links = links
        self.unknown: dict[str, str] = {}
        """Why each node that could not be expressed was not, by its name."""
        self._unknown_nodes: list[onnx.NodeProto] = []
        self._stand_ins: list[onnx.NodeProto] = []

        # QNN's own names are given out first, so that none of them is changed for one of ours.
        names = [builder.node_names.take(node.name, graph.name) for graph, node in nodes]
        self.inputs: dict[Tensor, str] = {}
        for graph in graphs:
            self._declare(graph)
        for (_, node), name in zip(nodes, names, strict=True):
            linked = [links.get(tensor, tensor) for tensor in node.inputs]
            self._express(replace(node, inputs=linked), name)

    def _declare(self, graph: Graph) -> None:
        builder = self._builder
        for tensor in graph.inputs:
            if tensor not in self._links and tensor not in builder.held:
                builder.declare(tensor, graph.name, is_output=False)
                self.inputs[tensor] = builder.held[tensor]
        for node in graph.nodes:
            if not node.outputs:
                raise SourceError(f"gives the node '{node.name}' no result")
            for tensor in node.outputs:
                if tensor in builder.held or tensor.is_static:
                    raise SourceError(f"writes the tensor '{tensor.name}' twice")
                builder.declare(tensor, graph.name, tensor.is_read_by_app)
        for tensor in (t for node in graph.nodes for t in node.inputs):
            is_given = tensor.is_static or tensor.is_absent or tensor in self._links
            if not is_given and tensor not in builder.held:
                raise SourceError(f"reads the tensor '{tensor.name}', which nothing writes")

    @property
    def tensors(self) -> set[str]:
        """The names of the tensors that QNN's graphs have too."""
        return {*self._builder.held.values(), *self._builder.output_names.values()}

    def _express(self, node: Node, name: str) -> None:
        builder = self._builder
        try:
            with builder.all_or_nothing():
                _apply_rule(Step(builder, node, name))
        except Inexpressible as error:
            self._add_unknown(node, name, str(error))
        except _INCONSISTENT as error:
            reason = str(error).strip().partition("\n")[0]
            if any(isinstance(value, np.ndarray) for value in node.parameters.values()):
                raise SourceError(
                    f"gives the {node.op} '{node.name}' parameters that do not fit its shapes "
                    f"({reason}), so the data file may be damaged or from another run"
                ) from None
            self._add_unknown(node, name, reason)
        for tensor in node.outputs:
            if tensor.is_read_by_app:
                try:
                    builder.real_numbers(tensor)
                except (Inexpressible, *_INCONSISTENT) as error:
                    raise SourceError(f"has an output that cannot be read: {error}") from None

    def _add_unknown(self, node: Node, name: str, reason: str) -> None:
        """The reference gets the node as it is, and so leaves it unchecked. A target gets nodes
        that repeat its largest operand, so that the layers below it still have values to work on."""
        builder = self._builder
        self.unknown[name] = f"{node.op}: {reason}"
        operands = [t for t in node.inputs if not t.is_static and not t.is_absent]
        inputs, outputs = ([builder.held[t] for t in ts] for ts in (operands, node.outputs))
        domain = node.package or PACKAGE
        self._unknown_nodes.append(helper.make_node(node.op, inputs, outputs, name, domain=domain))

        first = len(builder.nodes)
        step = Step(builder, node, name)
        source = max(operands, key=lambda tensor: math.prod(tensor.shape), default=None)
        for tensor in node.outputs:
            step.rename(_filler(step, source, tensor), tensor)
        self._stand_ins += builder.nodes[first:]
        del builder.nodes[first:]

    def model(self, runnable: bool) -> onnx.ModelProto:
        """A `runnable` one has stand-ins for the unknown nodes."""
        builder = self._builder
        nodes = [*builder.nodes, *(self._stand_ins if runnable else self._unknown_nodes)]
        read = {name for node in nodes for name in node.input}
        graph = helper.make_graph(
            nodes,
            self._graphs[0].name,
            [helper.make_value_info(name, builder.types[name]) for name in self.inputs.values()],
            [helper.make_value_info(n, builder.types[n]) for n in builder.output_names.values()],
            [tensor for name, tensor in builder.constants.items() if name in read],
        )
        domains = sorted({node.domain for node in nodes} - {""})
        opsets = [helper.make_opsetid("", builder.opset)]
        opsets += [helper.make_opsetid(domain, 1) for domain in domains]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)


def _apply_rule(step: Step) -> None:
    node = step.node
    if node.package != PACKAGE:
        raise Inexpressible(f"it is from the package {node.package}")
    if node.op not in RULES:
        raise Inexpressible("it is not among the operators that are read")
    for tensor in (*node.inputs, *node.outputs):
        if tensor.defect and not tensor.is_absent:
            raise Inexpressible(tensor.defect)
    RULES[node.op](step)
    step.require_all_read()


def _filler(step: Step, source: Tensor | None, result: Tensor) -> str:
    """Plain integers may be indices, so they are zeros."""
    count = math.prod(result.shape)
    is_real = result.encoding or "float" in result.dtype.name
    if source is None or not is_real or not math.prod(source.shape):
        zero = onnx.numpy_helper.from_array(np.zeros(1, result.dtype))
        return step.inner("ConstantOfShape", step.constant(result.shape), value=zero)
    size = math.prod(source.shape)
    values = step.inner("Reshape", step.builder.held[source], step.constant([size]))
    if size < count:
        values = step.inner("Tile", values, step.constant([math.ceil(count / size)]))
    if size != count:
        values = step.inner("Slice", values, step.constant([0]), step.constant([count]))
    return step.cast(step.moved(values, shape=result.shape), result.dtype)
