"""A .pte file as the target model.

It has lost the names of its tensors and most of its graph. So it is judged on the graph of the
user's model, with which the core pairs its tensors by their values.
"""

from __future__ import annotations

import hashlib
import shutil
from pathlib import Path
from typing import Any

from ..._core import InputError
from ...common.files import readable
from ...contracts.model import Model
from ...contracts.model_format import ModelRequest
from .kinds import LOWERED_PROGRAM
from .model import ProgramModel


class LoweredModel(Model):
    forms = (LOWERED_PROGRAM,)

    def __init__(self, path: Path, source: ProgramModel) -> None:
        self.path: Path = path
        self.name, self.graph, self.inputs = path.name, source.graph, source.inputs
        self._source = source

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.path.read_bytes()).hexdigest()

    def original(self, form: str, scratch: Path) -> Path:
        file = Path(shutil.copyfile(self.path, scratch / "program.pte"))
        self._source.describe_beside(file, list(self._source.program.outputs))
        return file


def load(request: ModelRequest) -> tuple[LoweredModel, Any]:
    path = readable(request.source, request.role)
    if not isinstance(request.like, ProgramModel):
        raise InputError(
            f"{path} is a lowered ExecuTorch program, which can only be the target model of the "
            f"module or .pt2 file that it was made from: check MODEL.pt2 --target executorch "
            f"--target-model {path}"
        )
    return LoweredModel(path, request.like), request.inputs
