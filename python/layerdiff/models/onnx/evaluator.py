"""`onnx.reference`, for the nodes that the core cannot compute."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import onnx

from ..._core import Unsupported
from .subgraphs import captures, subgraphs

# onnx.reference departs from the specification on these, or their results are random.
_UNTRUSTED = {"LRN", "LpNormalization", "Bernoulli", "Multinomial"}
# It computes these only as they have been defined since this opset.
_SOFTMAXES, _SOFTMAX_OPSET = {"Softmax", "LogSoftmax", "Hardmax"}, 13
_LONGEST_REASON = 100


def _check_trusted(node: onnx.NodeProto, opset: int) -> None:
    op = node.op_type
    is_old_softmax = op in _SOFTMAXES and opset < _SOFTMAX_OPSET
    if op in _UNTRUSTED or op.startswith("Random") or is_old_softmax:
        raise Unsupported(
            f"the reference lacks this form of {op}, and onnx.reference cannot be trusted with it"
        )
    for graph in subgraphs(node):
        for inner in graph.node:
            _check_trusted(inner, opset)


def evaluate_node(
    node: onnx.NodeProto, opsets: dict[str, int], model: onnx.ModelProto, inputs: list[Any]
) -> list[Any]:
    from onnx.reference import ReferenceEvaluator  # It is slow to import.

    _check_trusted(node, opsets.get("", 1))
    names = [*node.input, *captures(node)]
    feeds = {name: x for name, x in zip(names, inputs, strict=True) if name}
    wanted = [name for name in node.output if name]
    declare = onnx.helper.make_empty_tensor_value_info
    graph = onnx.helper.make_graph(
        [node], "one", [declare(n) for n in feeds], [declare(n) for n in wanted]
    )
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            evaluator = ReferenceEvaluator(graph, opsets=opsets, functions=list(model.functions))
            results = evaluator.run(None, {name: x.copy() for name, x in feeds.items()})
            outputs = dict(zip(wanted, results, strict=True))
    except Exception as error:
        if node.domain and isinstance(error, NotImplementedError):
            raise Unsupported(f"the reference does not know {node.op_type}") from None
        lines = str(error).strip().splitlines()
        reason = lines[0] if lines else type(error).__name__
        raise Unsupported(
            f"neither the reference nor onnx.reference computes this {node.op_type}: "
            f"{reason[:_LONGEST_REASON]}"
        ) from None
    if not all(isinstance(y, np.ndarray | np.generic) for y in outputs.values()):
        raise Unsupported(f"the result of {node.op_type} is not a tensor")
    if any(np.asarray(y).dtype.kind in "OSUc" for y in outputs.values()):
        raise Unsupported(f"the result of {node.op_type} holds no real numbers")
    return [outputs.get(name) for name in node.output]
