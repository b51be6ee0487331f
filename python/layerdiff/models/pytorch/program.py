"""An exported program in which every tensor has a name and can be tapped."""

from __future__ import annotations

import copy
import logging
import operator
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.export import graph_signature as signatures
from torch.utils import _pytree as pytree

from ..._core import InputError

_LONGEST_ERROR = 400  # Characters.


@contextmanager
def exporting(step: str) -> Iterator[None]:
    """Keeps PyTorch's chatter off the terminal, and its long errors to their first lines."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(), torch.no_grad(), torch.autocast("cpu", enabled=False):
            warnings.simplefilter("ignore")
            yield
    except InputError:
        raise
    except Exception as error:
        cause = error.__cause__ or error
        lines = [line.strip() for line in str(cause).splitlines() if line.strip()]
        raise InputError(
            f"cannot {step}: {type(cause).__name__}: {' '.join(lines[:2])[:_LONGEST_ERROR]}"
        ) from error
    finally:
        logging.disable(level)


def origin(node: Any) -> str:
    """The name of the node, in the first exported program, from which this one was derived."""
    ancestors = node.meta.get("from_node")
    while ancestors:
        node = ancestors[-1]
        ancestors = node.from_node
    return str(node.name)


def is_tensor(node: Any) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor)


def is_copy(node: Any) -> bool:
    """Whether it hands its operand on unchanged. Backends remove such a node, and cannot tap it."""
    copies = (
        "dropout",
        "clone",
        "alias",
        "detach",
        "contiguous",
        "to",
        "_to_copy",
        "view",
        "reshape",
        "expand",
        "slice",
    )
    if getattr(node.target, "_opname", None) not in copies:
        return False
    before, after = node.args[0].meta["val"], node.meta["val"]
    return bool(before.dtype == after.dtype and str(before.shape) == str(after.shape))


def named_nodes(graph: Any) -> dict[Any, str]:
    """A name for each computed tensor: its origin's, so that two forms of a model share names."""
    groups: dict[str, list[Any]] = {}
    for node in graph.nodes:
        if node.op == "call_function" and is_tensor(node) and node.users:
            maker = node.args[0] if node.target is operator.getitem else node
            groups.setdefault(origin(maker), []).append(node)
    taken = {node.name for node in graph.nodes if node.op == "placeholder"}
    names = {}
    for name, nodes in groups.items():
        for index, node in enumerate(nodes):
            names[node] = name if node is nodes[-1] and name not in taken else f"{name}.{index}"
    return {node: names[node] for node in graph.nodes if node in names}


class Program:
    def __init__(
        self, exported: Any, inputs: Sequence[str] = (), outputs: Sequence[str] = ()
    ) -> None:
        """`exported` has no in-place operators. Results beyond the named `outputs` are dropped."""
        self.exported = exported
        signature = exported.graph_signature
        given = {
            s.arg.name for s in signature.input_specs if s.kind == signatures.InputKind.USER_INPUT
        }
        self.arguments = [
            n for n in exported.graph.nodes if n.op == "placeholder" and n.name in given
        ]
        tensors = [node for node in self.arguments if is_tensor(node)]
        self.inputs = dict(zip(inputs or [node.name for node in tensors], tensors, strict=True))
        self.names = named_nodes(exported.graph)
        results = [
            node
            for node, spec in zip(
                exported.graph.output_node().args[0], signature.output_specs, strict=True
            )
            if spec.kind == signatures.OutputKind.USER_OUTPUT
            and hasattr(node, "meta")
            and is_tensor(node)
        ]
        outputs = outputs or [
            f"output_{i}" if len(results) > 1 else "output" for i in range(len(results))
        ]
        self.outputs = dict(zip(outputs, results, strict=False))
        self.extra = results[len(outputs) :]
        if not self.outputs:
            raise InputError("the model returns no tensor")
        self.names = {
            n: f"{name}_" if name in (*outputs, *self.inputs) else name
            for n, name in self.names.items()
        }
        for name, node in reversed(self.outputs.items()):
            if node in self.names:
                self.names[node] = name
        needed = set(self.outputs.values())
        for node in reversed(exported.graph.nodes):
            if node in needed:
                needed.update(node.all_input_nodes)
        varying = set(self.arguments)
        for node in exported.graph.nodes:
            if varying.intersection(node.all_input_nodes):
                varying.add(node)
        self.nodes = {
            name: node for node, name in self.names.items() if node in needed
        } | self.outputs
        """Each tensor that the outputs need, by name."""
        self.taps = [
            name for name, node in self.nodes.items() if node in varying or name in self.outputs
        ]
        """Those that depend on the inputs."""

    def returning(self, names: Sequence[str]) -> Any:
        return returning(self.exported, [self.nodes[name].name for name in names])


def returning(exported: Any, nodes: Sequence[str]) -> Any:
    """A copy that returns just these nodes, as a flat tuple, and changes no buffer or input."""
    graph = copy.deepcopy(exported.graph)
    by_name = dict(zip((node.name for node in exported.graph.nodes), graph.nodes, strict=True))
    for name, node in by_name.items():
        node.name = name  # Copying renames one that is called like a builtin, such as `input`.
    graph.output_node().args = (tuple(by_name[name] for name in nodes),)
    graph.output_node().meta.pop("val", None)
    graph.eliminate_dead_code(lambda node: node.op in ("placeholder", "output"))
    specs = [
        signatures.OutputSpec(
            signatures.OutputKind.USER_OUTPUT, signatures.TensorArgument(name), None
        )
        for name in nodes
    ]
    in_spec = exported.call_spec.in_spec
    out_spec = pytree.tree_structure(tuple(nodes))
    return torch.export.ExportedProgram(
        exported.graph_module,
        graph,
        signatures.ExportGraphSignature(copy.deepcopy(exported.graph_signature.input_specs), specs),
        exported.state_dict,
        exported.range_constraints,
        [
            torch.export.ModuleCallEntry(
                "", torch.export.ModuleCallSignature([], [], in_spec, out_spec)
            )
        ],
        None,  # With example inputs, the copy would get guards that it cannot evaluate.
        exported.constants,
    )
