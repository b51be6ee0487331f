"""The programs that the runtime is given, and how each is tapped."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray

from ... import _core
from ...common.recent import COMPILED_MODELS, Recent
from ...contracts.backend import Arrays
from ...models.pytorch.program import WRAPPED, register_quantisers, returning
from ...models.pytorch.tensors import in_order, to_array, to_tensor
from .pte import Pte
from .script import executed, lowered

Tensors = dict[str, NDArray[Any]]


def named_results(names: Sequence[str], results: Sequence[Any]) -> Tensors:
    """Inputs that the program has written to come before its results."""
    tensors = [x for x in results if isinstance(x, torch.Tensor)]
    return dict(zip(names, map(to_array, tensors[-len(names) :]), strict=True))


class Runnable(ABC):
    precision: str | None = "model"

    def __init__(self, file: Path) -> None:
        self.described = json.loads(file.with_suffix(".json").read_bytes())
        self.outputs: list[str] = self.described["outputs"]
        self.facts: dict[str, Any] = {}
        """For the report."""
        self.can_tap = True

    @abstractmethod
    def run(self, inputs: Arrays, taps: Sequence[str]) -> Tensors: ...

    def arguments(self, inputs: Arrays) -> list[Any]:
        return [
            in_order(to_tensor(inputs[x["input"]]), x["order"]) if "input" in x else x["value"]
            for x in self.described["arguments"]
        ]

    def is_untapped(self, taps: Sequence[str]) -> bool:
        return set(taps) <= set(self.outputs)

    def give_up_tapping(self, error: Exception) -> None:
        self.can_tap = False
        self.facts["note"] = f"only the outputs were compared, as tapping failed: {error}"

    def run_lowered(self, pte: Pte, arguments: Sequence[Any], taps: Sequence[str]) -> Tensors:
        """With all of its tensors or none, whichever are asked for."""
        if self.can_tap and not self.is_untapped(taps):
            try:
                results, further = pte.run_tapped(arguments)
            except Exception as error:
                self.give_up_tapping(error)
            else:
                unnamed = {f"{_core.UNNAMED}{i:07}": to_array(x) for i, x in enumerate(further)}
                return unnamed | named_results(self.outputs, results)
        return named_results(self.outputs, pte.run(arguments))


class LoweredFile(Runnable):
    """The user's .pte file."""

    precision = None  # The values show it.

    def __init__(self, file: Path, method: str | None) -> None:
        super().__init__(file)
        pte = self._pte = Pte(file.read_bytes(), method)
        given = len(self.described["arguments"])
        if pte.input_count != given or pte.result_count < len(self.outputs):
            raise _core.InputError(
                f"the .pte file has {pte.input_count} inputs and {pte.result_count} outputs, but "
                f"the model {given} and {len(self.outputs)}; give the model that it was made from"
            )
        if pte.is_quantised and not self.described["quantised"]:
            self.precision = "int8"
            self.facts["quantises_blindly"] = True
            self.facts["note"] = (
                "the .pte file is quantised and the model is not, so layers are judged roughly; "
                "give the quantised program as the model to judge its kernels"
            )

    def run(self, inputs: Arrays, taps: Sequence[str]) -> Tensors:
        return self.run_lowered(self._pte, self.arguments(inputs), taps)


class Exported(Runnable):
    """A program that is lowered here, with its buffers and its memory formats."""

    def __init__(self, file: Path, variant: str, options: Mapping[str, str]) -> None:
        super().__init__(file)
        register_quantisers()
        self.exported = torch.export.load(str(file))
        self._variant, self._options = variant, options
        results = self.exported.graph_signature.user_outputs
        self.nodes: dict[str, str] = dict(zip(self.described["taps"], results, strict=True))
        """The name of the node of each tap."""
        self._contents: Recent[bytes] = Recent(COMPILED_MODELS)
        stored = self.exported.state_dict | self.exported.constants
        written = self.exported.graph_signature.buffers_to_mutate.values()
        if lost := [name.removeprefix(f"{WRAPPED}.") for name in written if stored[name].any()]:
            self.facts["note"] = (
                f"the program writes to the buffer {lost[0]}, so ExecuTorch does not store its first "
                "values unless it is lowered with InitializedMutableBufferPass"
            )

    def run(self, inputs: Arrays, taps: Sequence[str]) -> Tensors:
        """The taps are further results. That changes nothing about the portable kernels."""
        names = self.outputs if self.is_untapped(taps) else [x for x in taps if x in self.nodes]
        arguments = self.arguments(inputs)
        content = self._contents.get(tuple(names), lambda: self.lower(names, arguments).buffer)
        return named_results(names, executed(content, arguments))

    def lower(self, names: Sequence[str], arguments: Sequence[Any], dumps: bool = False) -> Any:
        program = returning(self.exported, [self.nodes[name] for name in names], keeps_state=True)
        edge = lowered(program, arguments, self._variant, self._options, dumps)
        nodes = edge.exported_program().graph.nodes
        calls = [str(node.target) for node in nodes if node.op == "call_function"]
        delegates = sum("call_delegate" in call for call in calls)
        if self._variant != "portable" and not delegates:
            raise RuntimeError(
                f"{self._variant.upper()} took no node, so the whole model fell back to the "
                "portable kernels"
            )
        self.facts.setdefault("delegates", delegates)
        self.facts.setdefault("portable_operators", sum("EdgeOp" in call for call in calls))
        return edge.to_executorch()


class OnXnnpack(Exported):
    """Further results would change its partitions, so it is lowered once and tapped as a file is."""

    _pte: Pte | None = None

    def run(self, inputs: Arrays, taps: Sequence[str]) -> Tensors:
        arguments = self.arguments(inputs)
        self._pte = self._pte or Pte(self.lower(self.outputs, arguments).buffer)
        return self.run_lowered(self._pte, arguments, taps)
