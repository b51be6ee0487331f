"""A reproducer in memory."""

from __future__ import annotations

from dataclasses import dataclass, field

import onnx

from ..contracts.backend import Arrays
from ..contracts.model_file import FileModel
from ..contracts.steps import Steps


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    target_model: onnx.ModelProto | None
    inputs: Arrays
    actual: Arrays
    """The target's outputs. If it was recorded, its other tensors too."""
    expected: Arrays = field(default_factory=dict)
    """The reference's outputs, under the target's names."""
    random: frozenset[str] = frozenset()
    """The inputs and weights that are no longer the user's."""
    steps: Steps | None = None
    """The same cut of the program that the target ran, if it takes no ONNX."""
    original: FileModel | None = None
    """Or the file that it runs, of which `executed` is the translation."""

    @property
    def has_own_form(self) -> bool:
        return self.steps is not None or self.original is not None

    @property
    def executed(self) -> onnx.ModelProto:
        return self.target_model or self.model
