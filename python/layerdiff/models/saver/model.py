"""A model whose file is a saver_output.c."""

from __future__ import annotations

import hashlib
from functools import cached_property
from pathlib import Path

import onnx

from ..._core import InputError
from ...contracts.model import CHIP
from ...contracts.model_format import OutsideEvaluator
from ...reports.wording import some
from ..onnx.building import MOST_WEIGHT_BYTES
from ..onnx.model import Held, OnnxModel
from .c_source import SourceError
from .graphs import Choice
from .recording import Recording
from .runnable import runnable, taps
from .translation import Translation


class SaverModel(OnnxModel):
    def __init__(self, file: Path, graph: str | None, role: str, outside: OutsideEvaluator) -> None:
        recording = Recording(file, role)
        choice = Choice(recording.graphs, graph, file)
        _require_room(choice, file)
        try:
            translation = Translation(choice.graphs, choice.links)
        except SourceError as error:
            raise InputError(f"cannot use {file}: it {error}") from None
        digest = hashlib.sha256(file.read_bytes())
        digest.update(recording.data.data)
        held = Held(translation.model(), None, file.name, digest.hexdigest())
        super().__init__(held, role, outside)
        self.path = file
        self.chosen_graph = graph
        self.graph_names = [chosen.name for chosen in choice.graphs]
        names = translation.builder.held | translation.builder.output_names
        self.tensors = {name: tensor for tensor, name in names.items()}
        """QNN's own, but for the static ones."""
        self._taps = taps(translation)
        self._runnable = runnable(translation)
        if recording.soc_model is not None:
            for proto in filter(None, (self.proto, self._runnable)):
                proto.metadata_props.add(key=CHIP, value=str(recording.soc_model))

        self.samples = [
            {name: sample[tensor] for tensor, name in translation.inputs.items()}
            for sample in choice.samples()
        ]
        self.notes_on_samples = list(choice.notes_on_samples())
        self.notes = choice.notes
        if unknown := [f"{n.name} ({n.op}: {why})" for n, why in translation.unknown.items()]:
            self.notes.append(
                f"cannot be checked: {some(unknown)}. In place of such a node, a live target "
                "repeats its operand"
            )
        if translation.spelt_out:
            self.notes.append(
                f"a live target gets {some(translation.spelt_out)} as several operators, so a "
                "fault of QNN's one kernel may show only in a dump"
            )

    def worth_tapping(self, names: list[str]) -> list[str]:
        return [name for name in names if name in self._taps]

    @cached_property
    def whole(self) -> onnx.ModelProto:
        return self._runnable or self.proto

    def original(self, form: str, scratch: Path) -> Path:
        file = scratch / "model.onnx"
        file.write_bytes(self.whole.SerializeToString())
        return file


def _require_room(choice: Choice, file: Path) -> None:
    operands = (t for graph in choice.graphs for node in graph.nodes for t in node.inputs)
    size = sum(t.content.size for t in operands if t.is_static and t.content is not None)
    if size > MOST_WEIGHT_BYTES:
        raise InputError(
            f"{file} has {size / 1e9:.1f} GB of weights, and at most 2 GB can be read; "
            "choose one graph with -O graph=NAME, or record a part of the model"
        )
