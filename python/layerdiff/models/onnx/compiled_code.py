"""A model may hold compiled code, which must not run if it came from a stranger."""

from __future__ import annotations

import onnx

from ..._core import InputError
from .subgraphs import subgraphs


def require_no_code(model: onnx.ModelProto) -> None:
    _check_nodes(model.graph)
    for function in model.functions:
        _check_nodes(function)


def _check_nodes(graph: onnx.GraphProto | onnx.FunctionProto) -> None:
    for node in graph.node:
        if node.op_type == "EPContext":
            raise InputError(f"the node '{node.name}' holds compiled code, which is never replayed")
        for inner in subgraphs(node):
            _check_nodes(inner)
