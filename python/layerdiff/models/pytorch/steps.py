"""A program as data. script_steps.py builds it again."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from ...contracts.steps import Steps
from .program import Program, is_tensor
from .tensors import order_in_memory, to_array


def steps_of(program: Program, orders: Mapping[str, list[int]]) -> Steps | None:
    """`orders` are the memory formats in which the inputs are given. None if the program has
    something that data cannot hold, such as the branches of a `torch.cond`."""
    exported = program.exported
    graph, signature = exported.graph, exported.graph_signature
    if any(node.op == "get_attr" for node in graph.nodes):
        return None
    names = {node: f"_{node.name}" for node in graph.nodes} | program.names
    names |= {node: name for name, node in program.inputs.items()}
    by_name = {node.name: node for node in graph.nodes}

    def described(node: Any) -> dict[str, Any]:
        if not is_tensor(node):
            return {"name": names[node]}
        value = node.meta["val"]
        dtype = str(value.dtype).removeprefix("torch.")
        return {"name": names[node], "dtype": dtype, "order": order_in_memory(value)}

    def plain(argument: Any) -> Any:
        if argument in program.arguments and not is_tensor(argument):
            return argument.meta.get("val")
        if isinstance(argument, torch.fx.Node):
            return {"value": names[argument]}
        if isinstance(argument, list | tuple):
            return list(map(plain, argument))
        if isinstance(argument, torch.device):
            return str(argument)
        if isinstance(argument, torch.dtype | torch.memory_format | torch.layout):
            return {"torch": str(argument).removeprefix("torch.")}
        if not isinstance(argument, int | float | str | None):
            raise TypeError(f"{argument!r} cannot be stored")
        return argument

    def step(node: Any) -> dict[str, Any]:
        is_operator = isinstance(node.target, torch._ops.OpOverload)
        read = [x for x in node.all_input_nodes if is_tensor(x) or x not in program.arguments]
        return {
            **described(node),
            "operator": str(node.target) if is_operator else node.target.__name__,
            "arguments": plain(node.args),
            "keywords": {key: plain(value) for key, value in node.kwargs.items()},
            "reads": [names[x] for x in read],
        }

    weights = program.weights
    buffers = {buffer: by_name[name] for name, buffer in signature.inputs_to_buffers.items()}
    document = {
        "inputs": [described(n) | {"given_order": orders[x]} for x, n in program.inputs.items()],
        "weights": list(map(described, weights)),
        "steps": [step(node) for node in graph.nodes if node.op == "call_function"],
        "writes": {
            names[buffers[buffer]]: names[by_name[value]]
            for value, buffer in signature.buffers_to_mutate.items()
        },
        "outputs": list(program.outputs),
    }
    return Steps(document, {names[node]: to_array(x) for node, x in weights.items()})
