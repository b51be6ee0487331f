"""`onnx.reference`, for the nodes that the core cannot compute."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx

from .._core import Unsupported

# onnx.reference departs from the specification on these, or their results are random.
_UNTRUSTED = {"LRN", "LpNormalization", "Bernoulli", "Multinomial"}
_UNTRUSTED_BEFORE_13 = {"Softmax", "LogSoftmax", "Hardmax"}


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def defined_in(graph: onnx.GraphProto) -> set[str]:
    given = {"", *(value.name for value in graph.input), *(t.name for t in graph.initializer)}
    return given | {name for node in graph.node for name in node.output}


def captures(node: onnx.NodeProto) -> list[str]:
    """The outer tensors that the node's subgraphs read."""
    found: dict[str, None] = {}
    for graph in subgraphs(node):
        own = defined_in(graph)
        read = [name for inner in graph.node for name in (*inner.input, *captures(inner))]
        read += [value.name for value in graph.output]
        found.update(dict.fromkeys(name for name in read if name not in own))
    return list(found)


def _check_trusted(node: onnx.NodeProto, opset: int) -> None:
    op = node.op_type
    if op in _UNTRUSTED or op.startswith("Random") or (op in _UNTRUSTED_BEFORE_13 and opset < 13):
        raise Unsupported(f"no evaluator can be trusted with {op} here")
    for graph in subgraphs(node):
        for inner in graph.node:
            _check_trusted(inner, opset)


class OutsideEvaluator:
    def __init__(self) -> None:
        self._nodes: list[tuple[onnx.NodeProto, dict[str, int], onnx.ModelProto]] = []

    def register(self, node: onnx.NodeProto, opsets: dict[str, int], model: onnx.ModelProto) -> str:
        """The key by which the core asks for this node."""
        self._nodes.append((node, opsets, model))
        return str(len(self._nodes) - 1)

    def __call__(self, key: str, inputs: list[Any]) -> list[Any]:
        from onnx.reference import ReferenceEvaluator

        if not key.isdigit() or int(key) >= len(self._nodes):
            raise Unsupported("the reference has no operator for this node")
        node, opsets, model = self._nodes[int(key)]
        _check_trusted(node, opsets.get("", 1))
        feeds = {
            name: x for name, x in zip([*node.input, *captures(node)], inputs, strict=True) if name
        }
        wanted = [name for name in node.output if name]
        declare = onnx.helper.make_empty_tensor_value_info
        graph = onnx.helper.make_graph(
            [node], "one", [declare(n) for n in feeds], [declare(n) for n in wanted]
        )
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("ignore")
                evaluator = ReferenceEvaluator(
                    graph, opsets=opsets, functions=list(model.functions)
                )
                outputs = dict(
                    zip(
                        wanted,
                        evaluator.run(None, {k: v.copy() for k, v in feeds.items()}),
                        strict=True,
                    )
                )
        except Exception as error:
            reason = (str(error).strip().splitlines() or [type(error).__name__])[0][:100]
            raise Unsupported(
                f"neither the reference nor onnx.reference computes this {node.op_type}: {reason}"
            ) from None
        if not all(isinstance(y, np.ndarray | np.generic) for y in outputs.values()):
            raise Unsupported(f"the result of {node.op_type} is not a tensor")
        return [outputs.get(name) for name in node.output]
