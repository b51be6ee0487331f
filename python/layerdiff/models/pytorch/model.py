"""An exported program as the user's model."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray

from ..._core import InputError
from ...contracts.backend import ONNX, Arrays
from ...contracts.model import Model
from ...contracts.model_format import OutsideEvaluator
from ...contracts.steps import Steps
from ..onnx.model import OnnxModel
from .kinds import EXPORTED_PROGRAM
from .program import Program, exporting, is_worth_tapping
from .steps import steps_of
from .tensors import in_order, order_in_memory, to_array, to_tensor
from .to_onnx import default_export, to_onnx


class ProgramModel(OnnxModel):
    """An exported program, which takes its tensors in the order of `inputs`."""

    forms: tuple[str, ...] = (ONNX, EXPORTED_PROGRAM)
    framework = "eager PyTorch"

    def __init__(self, program: Program, name: str, role: str, outside: OutsideEvaluator) -> None:
        super().__init__(to_onnx(program, name), role, outside)
        self.program = program
        self.orders = {name: order_in_memory(n.meta["val"]) for name, n in program.inputs.items()}
        """The memory format in which a target gets each input."""
        self._tappable = {
            *program.outputs,
            *(name for name in program.taps if is_worth_tapping(program.nodes[name])),
        }
        if written := program.written_buffers:
            self.notes = [
                f"each sample is a first call, so what is left in the buffer {written[0]} is not "
                "checked; give a module that calls this one twice"
            ]

    def worth_tapping(self, names: list[str]) -> list[str]:
        return [name for name in names if name in self._tappable]

    def follow_format_of(self, tensors: Mapping[str, Any]) -> None:
        """The user's tensors may lie otherwise than those that the program was exported with."""
        for name in self.orders.keys() & tensors.keys():
            if tensors[name].dim() == len(self.orders[name]):
                self.orders[name] = order_in_memory(tensors[name])

    def tensors_of(self, sample: Arrays) -> list[Any]:
        return [in_order(to_tensor(sample[name]), order) for name, order in self.orders.items()]

    def run_in_framework(self, sample: Arrays, tapped: bool) -> dict[str, NDArray[Any]]:
        """What PyTorch itself computes, by the graph's names."""
        names = self.program.taps if tapped else list(self.program.outputs)
        with exporting("run the exported program"):
            arguments = self.program.flat_arguments(self.tensors_of(sample))
            results = self.program.returning(names).module()(*arguments)
            return dict(zip(names, map(to_array, results), strict=True))

    def as_shipped(self, form: str) -> Model:
        if form != ONNX:
            return self
        return OnnxModel(default_export(self.program, self.name), "export", self._outside)

    def steps(self) -> Steps | None:
        # A reproducer can do without them, so an argument that JSON cannot hold is no error.
        with suppress(InputError), exporting("store the program"):
            return steps_of(self.program, self.orders)
        return None

    def derived(self, program: Program, name: str) -> ProgramModel:
        """Another program with the same inputs and outputs, as a target model."""
        model = ProgramModel(program, name, "target model", self._outside)
        model.orders = self.orders
        return model

    def original(self, form: str, scratch: Path) -> Path:
        if form != EXPORTED_PROGRAM:
            return super().original(form, scratch)
        program, file = self.program, scratch / "program.pt2"
        with exporting("save the exported program"):
            torch.export.save(program.returning(program.taps, keeps_state=True), str(file))
        self.describe_beside(file, program.taps)
        return file

    def describe_beside(self, file: Path, results: Sequence[str]) -> None:
        """Writes how the program in `file` is called, and what its results are."""
        inputs = [{"input": name, "order": order} for name, order in self.orders.items()]
        flat = self.program.flat_arguments(inputs)
        arguments = [x if isinstance(x, dict) else {"value": x} for x in flat]
        described = {
            "taps": results,
            "outputs": list(self.program.outputs),
            "arguments": arguments,
            "quantised": self.program.is_quantised,
        }
        file.with_suffix(".json").write_text(json.dumps(described))
