"""A model whose file is a saver_output.c."""

from __future__ import annotations

import hashlib
from functools import cached_property
from pathlib import Path

import onnx

from ..._core import InputError
from ...contracts.backend import Arrays
from ...contracts.model_format import OutsideEvaluator
from ..onnx.model import Held, OnnxModel
from ..onnx.subgraphs import sort_nodes
from .c_source import SourceError
from .format import SOC_MODEL
from .graphs import Choice
from .recording import Recording
from .translation import Translation

_MOST_WEIGHT_BYTES = 2**31 - 2**26  # What one ONNX message holds, less room for the nodes.
_MOST_NAMED = 5


class SaverModel(OnnxModel):
    def __init__(self, file: Path, graph: str | None, role: str, outside: OutsideEvaluator) -> None:
        recording = Recording(file, role)
        choice = Choice(recording.graphs, graph, file)
        _require_room(choice, file)
        try:
            translation = Translation(choice.graphs, choice.links)
        except SourceError as error:
            raise InputError(f"cannot use {file}: it {error}") from None
        proto = translation.model(runnable=False)
        if recording.soc_model is not None:
            proto.metadata_props.add(key=SOC_MODEL, value=str(recording.soc_model))
        digest = hashlib.sha256(file.read_bytes())
        digest.update(recording.data.data)
        super().__init__(Held(proto, None, file.name, digest.hexdigest()), role, outside)
        self.path = file
        self.samples: list[Arrays] = [
            {name: sample[tensor] for tensor, name in translation.inputs.items()}
            for sample in choice.samples()
        ]
        self.notes = [*choice.notes, *_unknown_notes(translation.unknown)]
        self._tensors = translation.tensors
        self._runnable = None
        if translation.unknown:
            self._runnable = translation.model(runnable=True)
            self._runnable.metadata_props.extend(proto.metadata_props)
            sort_nodes(self._runnable.graph)

    def worth_tapping(self, names: list[str]) -> list[str]:
        return [name for name in names if name in self._tensors]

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
    if size > _MOST_WEIGHT_BYTES:
        raise InputError(
            f"{file} has {size / 1e9:.1f} GB of weights, and at most 2 GB can be read; "
            "choose one graph with -O graph=NAME, or record a part of the model"
        )


def _unknown_notes(unknown: dict[str, str]) -> list[str]:
    if not unknown:
        return []
    listed = [f"{name} ({reason})" for name, reason in unknown.items()]
    more = f" and {len(listed) - _MOST_NAMED} more" if len(listed) > _MOST_NAMED else ""
    return [
        f"these nodes cannot be checked: {', '.join(listed[:_MOST_NAMED])}{more}. "
        "A live target repeats a node's operand in its place"
    ]
