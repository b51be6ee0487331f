"""Recorded graphs as one ONNX model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper

from ..onnx.building import OPSET, Inexpressible
from .builder import Builder
from .c_source import SourceError
from .operators import PACKAGE, RULES
from .recording import Graph, Node
from .step import Step
from .tensors import Tensor

_OPSET_WITH_RMS_NORM = 23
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
        has_rms_norm = any(node.op == "RmsNorm" for graph in graphs for node in graph.nodes)
        self.builder = Builder(_OPSET_WITH_RMS_NORM if has_rms_norm else OPSET)
        self.inputs: dict[Tensor, str] = {}
        self.nodes: list[Node] = []
        """Each under a name of its own, and reading through the links."""
        self.unknown: dict[Node, str] = {}
        """The nodes that could not be expressed, and why."""
        self.spelt_out: list[str] = []
        """The names of those that take several operators that compute."""
        self._name = graphs[0].name
        # QNN's own names are given out first, so that none of them is changed for one of ours.
        for graph in graphs:
            self._declare(graph, links)
        for node in self.nodes:
            self._express(node)

    def _declare(self, graph: Graph, links: Mapping[Tensor, Tensor]) -> None:
        builder = self.builder
        for tensor in graph.inputs:
            if tensor not in links and tensor not in builder.held:
                builder.declare(tensor, graph.name, None)
                self.inputs[tensor] = builder.held[tensor]
        for recorded in graph.nodes:
            name = builder.node_names.take(recorded.name, graph.name)
            node = replace(recorded, name=name, inputs=[links.get(t, t) for t in recorded.inputs])
            self.nodes.append(node)
            if not node.outputs:
                raise SourceError(f"gives the node '{name}' no result")
            for tensor in node.outputs:
                if tensor in builder.held or tensor.is_static:
                    raise SourceError(f"writes the tensor '{tensor.name}' twice")
                builder.declare(tensor, graph.name, name)

    def _express(self, node: Node) -> None:
        for tensor in node.inputs:
            if not (tensor.is_static or tensor.is_absent or tensor in self.builder.held):
                raise SourceError(f"reads the tensor '{tensor.name}', which nothing writes")
        try:
            with self.builder.all_or_nothing():
                step = Step(self.builder, node)
                _apply_rule(step)
            if step.is_spelt_out:
                self.spelt_out.append(node.name)
        except Inexpressible as error:
            self._add_unknown(node, str(error))
        except _INCONSISTENT as error:
            reason = str(error).strip().partition("\n")[0]
            if any(isinstance(value, np.ndarray) for value in node.parameters.values()):
                raise SourceError(
                    f"gives the {node.op} '{node.name}' parameters that do not fit its shapes "
                    f"({reason}), so the data file may be damaged or from another run"
                ) from None
            self._add_unknown(node, reason)
        for tensor in node.outputs:
            if tensor.is_read_by_app:
                try:
                    self.builder.real_numbers(tensor)
                except (Inexpressible, *_INCONSISTENT) as error:
                    raise SourceError(f"has an output that cannot be read: {error}") from None

    def _add_unknown(self, node: Node, reason: str) -> None:
        """The reference gets the node in QNN's own domain, and so leaves it unchecked."""
        self.unknown[node] = reason
        held = self.builder.held
        inputs = [held[tensor] for tensor in node.inputs if tensor in held]
        outputs = [held[tensor] for tensor in node.outputs]
        self.builder.nodes.append(
            helper.make_node(node.op, inputs, outputs, node.name, domain=PACKAGE)
        )

    def model(self) -> onnx.ModelProto:
        """Of the builder's nodes as they are now."""
        builder = self.builder
        return builder.model(self._name, self.inputs.values(), builder.output_names.values())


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
