"""An exported program in which every tensor has a name and can be tapped."""

from __future__ import annotations

import copy
import importlib
import io
import logging
import operator
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, suppress
from typing import Any

import torch
from torch.export import graph_signature as signatures
from torch.utils import _pytree as pytree

from ..._core import InputError

WRAPPED = "layerdiff_module"
"""The attribute under which the user's module is exported, and which its paths must not show."""
_LONGEST_ERROR = 400  # Characters.


@contextmanager
def exporting(step: str) -> Iterator[None]:
    """Keeps PyTorch's chatter off the terminal, and its long errors to their first lines."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(), torch.no_grad(), torch.autocast("cpu", enabled=False):
            warnings.simplefilter("ignore")
            with redirect_stderr(io.StringIO()):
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


def register_quantisers() -> None:
    """A saved program names these operators, which exist only once their module is imported."""
    for module in ("torch.ao.quantization.fx._decomposed", "torchao.quantization"):
        with exporting("import PyTorch's quantisers"), suppress(ImportError):
            importlib.import_module(module)


def _operator(node: Any) -> str:
    maker = node.args[0] if node.target is operator.getitem else node
    return str(getattr(maker.target, "_opname", ""))


def is_quantiser(node: Any) -> bool:
    """Or a dequantiser, or what chooses their scale."""
    return "quantize_" in _operator(node) or "qparams" in _operator(node)


def is_worth_tapping(node: Any) -> bool:
    """A backend takes a dynamic quantiser into the kernel that reads it, unless it is tapped."""
    is_dynamic = is_quantiser(node) and (
        "qparams" in _operator(node) or len(node.all_input_nodes) > 1
    )
    return not is_dynamic and not _is_copy(node)


def _is_copy(node: Any) -> bool:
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
    if node.target is operator.getitem or _operator(node) not in copies:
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
        self,
        exported: Any,
        inputs: Sequence[str] = (),
        outputs: Sequence[str] = (),
        decomposes: bool = True,
    ) -> None:
        """Results beyond the named `outputs` are dropped. Decomposing removes in-place operators."""
        self.original = exported
        """As it was exported, which is what quantisers expect."""
        self.exported = exported = exported.run_decompositions({}) if decomposes else exported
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

    @property
    def weights(self) -> dict[Any, Any]:
        """The parameters, buffers and constants, by the node that holds each."""
        stored = self.exported.state_dict | self.exported.constants
        by_name = {node.name: node for node in self.exported.graph.nodes}
        specs = self.exported.graph_signature.input_specs
        return {by_name[spec.arg.name]: stored[spec.target] for spec in specs if spec.target}

    @property
    def written_buffers(self) -> list[str]:
        paths = self.exported.graph_signature.buffers_to_mutate.values()
        return [path.removeprefix(f"{WRAPPED}.") for path in paths]

    @property
    def is_quantised(self) -> bool:
        return any(map(is_quantiser, self.nodes.values()))

    def flat_arguments(self, inputs: Iterable[Any]) -> list[Any]:
        """What a program from `returning` is called with: these, and the arguments that are fixed."""
        given = dict(zip(self.inputs.values(), inputs, strict=True))
        return [given.get(node, node.meta.get("val")) for node in self.arguments]

    def returning(self, names: Sequence[str], keeps_state: bool = False) -> Any:
        return returning(self.exported, [self.nodes[name].name for name in names], keeps_state)

    def is_counted_like(self, other: Program) -> bool:
        """Whether equal names mean equal tensors: the same operators follow each other, casts aside."""

        def steps(program: Program) -> list[tuple[str, Any]]:
            named = ((name, program.nodes[name]) for name in program.taps)
            return [(name, n.target) for name, n in named if _operator(n) not in ("to", "_to_copy")]

        return steps(self) == steps(other)


def _writes(node: Any) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def returning(exported: Any, nodes: Sequence[str], keeps_state: bool = False) -> Any:
    """A copy that takes a flat tuple and returns just these nodes.

    Only with `keeps_state` does it still write to its buffers and its inputs.
    """
    graph = copy.deepcopy(exported.graph)
    by_name = dict(zip((node.name for node in exported.graph.nodes), graph.nodes, strict=True))
    for name, node in by_name.items():
        node.name = name  # Copying renames one that is called like a builtin, such as `input`.
    signature = copy.deepcopy(exported.graph_signature)
    user_output = signatures.OutputKind.USER_OUTPUT
    specs = [spec for spec in signature.output_specs if keeps_state and spec.kind != user_output]
    specs += [signatures.OutputSpec(user_output, signatures.TensorArgument(n), None) for n in nodes]
    graph.output_node().args = (tuple(by_name[spec.arg.name] for spec in specs),)
    graph.output_node().meta.pop("val", None)
    graph.eliminate_dead_code(lambda node: node.op in ("placeholder", "output") or _writes(node))
    in_spec = pytree.tree_structure((tuple(range(len(signature.user_inputs))), {}))
    out_spec = pytree.tree_structure(tuple(nodes))
    return torch.export.ExportedProgram(
        exported.graph_module,
        graph,
        signatures.ExportGraphSignature(signature.input_specs, specs),
        exported.state_dict,
        exported.range_constraints,
        [
            torch.export.ModuleCallEntry(
                "", torch.export.ModuleCallSignature([], [], in_spec, out_spec)
            )
        ],
        None,  # With example inputs, the copy would get guards that it cannot evaluate.
        exported.constants,
        verifiers=exported.verifiers if exported.dialect == "TRAINING" else None,
    )
