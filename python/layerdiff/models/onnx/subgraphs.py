"""The graphs inside a node, and what they read from outside."""

from __future__ import annotations

from collections.abc import Iterator

import onnx

CONTROL_FLOW = ("If", "Loop", "Scan")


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
