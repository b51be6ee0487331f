"""A module as the user's model."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray

from ..._core import InputError
from ...contracts.backend import Arrays
from ...contracts.model_format import OutsideEvaluator
from .borders import Borders
from .calls import Call
from .hooks import Crossing, undisturbed, watching
from .kinds import MODULE
from .model import ProgramModel
from .program import WRAPPED, Program, exporting
from .tensors import arguments, leaves


class ModuleModel(ProgramModel):
    """Exported on its first sample, with the borders of its submodules' calls marked."""

    forms = (*ProgramModel.forms, MODULE)

    def __init__(
        self, module: Any, call: Call, samples: Sequence[Any], role: str, outside: OutsideEvaluator
    ) -> None:
        """The `samples` show which dimensions vary."""
        self._dynamic = _varying(samples)
        program, crossings = self.export(module, call, list(call.example.values()))
        super().__init__(program, type(module).__name__, role, outside)
        taps = {node: name for node, name in program.names.items() if name in program.taps}
        named = taps | {node: name for name, node in program.inputs.items()}
        names = {
            crossing: named[copy.args[0]]
            for crossing, copy in zip(crossings, program.extra, strict=True)
            if copy.args[0] in named
        }
        self.borders = Borders(module, call, names, list(program.outputs), self._attribute)

    def export(
        self, module: Any, call: Call, tensors: list[Any], names: Sequence[str] = ()
    ) -> tuple[Program, list[Crossing]]:
        """Of the model's module or of another. The program's extra results are the crossings.
        `names` are for its outputs."""
        crossings: list[Crossing] = []
        outputs: list[str] = []

        class Flat(torch.nn.Module):  # type: ignore[misc]
            def forward(self, *tensors: Any) -> tuple[Any, ...]:
                with watching(module) as seen:
                    results = call(module, tensors)
                crossings[:], outputs[:] = seen, names or results
                if len(results) != len(outputs):
                    raise ValueError(f"it returns {len(results)} tensors, not {len(outputs)}")
                return (*results.values(), *seen.values())

        flat = Flat()
        flat.add_module(WRAPPED, module)
        with exporting("export the module with torch.export"), undisturbed(module):
            example = tuple(tensor.detach().clone() for tensor in tensors)
            exported = torch.export.export(flat, example, dynamic_shapes=self._dynamic)
            return Program(exported, list(call.example), outputs), crossings

    @property
    def input_order(self) -> list[str]:
        """That of the function's signature, whatever the order of the sample's keywords."""
        parameters = self.borders.call.parameters
        place = {name: position for position, name in enumerate(parameters)}
        return sorted(self.orders, key=lambda name: place.get(name.split(".")[0], len(place)))

    def run_in_framework(self, sample: Arrays, tapped: bool) -> dict[str, NDArray[Any]]:
        borders = self.borders
        with exporting("run the module"):
            taps = borders.taps if tapped else ()
            return borders.watch(borders.module, self.tensors_of(sample), taps)

    def original(self, form: str, scratch: Path) -> Path:
        if form == MODULE:
            raise InputError(
                "a module has no file, so a backend cannot be given it; export it to ONNX first"
            )
        return super().original(form, scratch)

    def _attribute(self, tensor: str, source: dict[str, Any]) -> None:
        maker = next(node for node in self.proto.graph.node if tensor in node.output)
        self.sources[maker.name] = source


def _varying(samples: Sequence[Any]) -> Any:
    """The dimensions in which the samples differ, as `torch.export` wants them."""
    shapes = [[x.shape for _, x in leaves(arguments(sample))] for sample in samples]
    dims = tuple(
        {
            axis: torch.export.Dim.AUTO
            for axis, sizes in enumerate(zip(*each, strict=False))
            if len(set(sizes)) > 1
        }
        for each in zip(*shapes, strict=False)
    )
    return (dims,) if any(dims) else None
