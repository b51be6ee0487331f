"""The tables, such as embeddings, in which a model looks up the values of an input."""

from __future__ import annotations

import onnx

_PASSES_INDICES_ON = {
    "Cast",
    "Identity",
    "Reshape",
    "Flatten",
    "Squeeze",
    "Unsqueeze",
    "Slice",
    "Expand",
    "Transpose",
}


def table_rows(name: str, graph: onnx.GraphProto) -> int | None:
    """The size of the smallest table in which the input's values are looked up."""
    tables = {tensor.name: tensor.dims for tensor in graph.initializer}
    indices = {name}
    rows = []
    for node in graph.node:
        attributes = {attribute.name: attribute for attribute in node.attribute}
        if node.op_type == "Constant" and "value" in attributes:
            tables[node.output[0]] = attributes["value"].t.dims
        elif node.op_type in ("DequantizeLinear", "Cast", "Identity") and node.input[0] in tables:
            tables[node.output[0]] = tables[node.input[0]]
        elif node.op_type in _PASSES_INDICES_ON and node.input[0] in indices:
            indices.add(node.output[0])
        elif node.op_type == "Gather" and node.input[1] in indices and node.input[0] in tables:
            axis = attributes["axis"].i if "axis" in attributes else 0
            rows.append(tables[node.input[0]][axis])
    return min(rows, default=None)
