"""Putting the nodes of a function or a subgraph in the place of the node that holds them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from functools import cache

import onnx

from .functions import bound
from .subgraphs import subgraphs
from .translation import unique_names

_MOST_NODES = 1_000_000
_DEEPEST = 64


def name_nodes(graph: onnx.GraphProto | onnx.FunctionProto) -> None:
    """Give each node, in subgraphs too, the name by which results and runtimes speak of it."""
    nodes = list(graph.node)
    for node, name in zip(nodes, list(unique_names(nodes)), strict=True):
        node.name = name
        for attribute in node.attribute:
            if attribute.HasField("g"):
                name_nodes(attribute.g)


def renamed(
    nodes: Iterable[onnx.NodeProto], names: Mapping[str, str], prefix: str
) -> Iterator[onnx.NodeProto]:
    """Copies whose names start with `prefix`, and whose tensors are renamed, in subgraphs too."""
    for node in nodes:
        copy = onnx.NodeProto()
        copy.CopyFrom(node)
        copy.name = prefix + node.name
        rename(copy, names)
        yield copy


def rename(node: onnx.NodeProto, names: Mapping[str, str]) -> None:
    for listed in (node.input, node.output):
        listed[:] = [names.get(name, name) for name in listed]
    for attribute in node.attribute:
        if attribute.HasField("g"):
            rename_within(attribute.g, names)


def rename_within(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for node in graph.node:
        rename(node, names)
    for value in (*graph.input, *graph.output):
        value.name = names.get(value.name, value.name)
    for tensor in graph.initializer:
        tensor.name = names.get(tensor.name, tensor.name)


def _require_within_limits(nodes: int, depth: int) -> None:
    if nodes > _MOST_NODES or depth > _DEEPEST:
        raise ValueError(
            f"its functions nest over {_DEEPEST} deep, or expand to over {_MOST_NODES:,} nodes"
        )


def _refuse_huge_expansion(model: onnx.ModelProto) -> None:
    """Counting takes a moment, while expanding up to the limit would take a minute."""
    bodies = {(f.domain, f.name, f.overload): f.node for f in model.functions}

    @cache
    def size_of_call(key: tuple[str, str, str], depth: int) -> int:
        return size(bodies[key], depth) if key in bodies else 0

    def size(nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        total = 0
        for node in nodes:
            _require_within_limits(total, depth)
            total += 1 + size_of_call((node.domain, node.op_type, node.overload), depth + 1)
            total += sum(size(graph.node, depth + 1) for graph in subgraphs(node))
        return total

    _require_within_limits(size(model.graph.node, 0), 0)


def inline_functions(model: onnx.ModelProto) -> None:
    """Replaces each call of the model's own functions, so that their tensors can be tapped."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    _refuse_huge_expansion(model)
    visited = itertools.count(1)

    def expand(nodes: Iterable[onnx.NodeProto], depth: int) -> Iterator[onnx.NodeProto]:
        for node in nodes:
            # A graph that is passed to a function as an attribute shows its size only here.
            _require_within_limits(next(visited), depth)
            function = functions.get((node.domain, node.op_type, node.overload))
            if function is None:
                for attribute in node.attribute:
                    if attribute.HasField("g"):
                        replace(attribute.g, depth + 1)
                yield node
                continue
            body = bound(function, node, function.attribute_proto)
            name_nodes(body)
            names = {
                name: f"{node.name}/{name}" for inner in body.node for name in inner.output if name
            }
            for formal, actual in zip(body.output, node.output, strict=False):
                if actual:
                    names[formal] = actual
            for position, formal in enumerate(body.input):  # The last inputs may be left out.
                names[formal] = node.input[position] if position < len(node.input) else ""
            yield from expand(renamed(body.node, names, f"{node.name}/"), depth + 1)
            for formal, actual in zip(body.output, node.output, strict=False):
                if actual and names[formal] != actual:
                    yield onnx.helper.make_node(
                        "Identity", [names[formal]], [actual], f"{node.name}/{actual}"
                    )

    def replace(graph: onnx.GraphProto, depth: int) -> None:
        nodes = list(expand(list(graph.node), depth))
        del graph.node[:]
        graph.node.extend(nodes)

    replace(model.graph, 0)
    domains = {entry.domain for entry in model.opset_import}
    missing = {
        entry.domain: entry
        for function in model.functions
        for entry in function.opset_import
        if entry.domain not in domains
    }
    model.opset_import.extend(missing.values())
    del model.functions[:]
