"""The graphs inside a node, and what they read from outside."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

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


def reads(node: onnx.NodeProto) -> list[str]:
    return [*node.input, *captures(node)]


def sort_nodes(graph: onnx.GraphProto) -> None:
    """Puts each node after those that it reads, in subgraphs too. Some converters append their
    Casts at the end. A cycle is left as it is, for the core to refuse."""
    for node in graph.node:
        for inner in subgraphs(node):
            sort_nodes(inner)
    position = {name: i for i, node in enumerate(graph.node) for name in node.output if name}
    needs = [{position[name] for name in reads(node) if name in position} for node in graph.node]
    if all(earlier < i for i, needed in enumerate(needs) for earlier in needed):
        return
    with suppress(CycleError):
        sorter = TopologicalSorter(dict(enumerate(needs)))
        sorter.prepare()
        ready: list[int] = []
        nodes = []
        while sorter.is_active():
            for i in sorter.get_ready():
                heapq.heappush(ready, i)
            first = heapq.heappop(ready)
            nodes.append(graph.node[first])
            sorter.done(first)
        del graph.node[:]
        graph.node.extend(nodes)
