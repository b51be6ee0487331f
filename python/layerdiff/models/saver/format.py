"""Registers Saver's files: saver_output.c, the params.bin beside it, or their folder."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from ...contracts.model import Model
from ...contracts.model_format import ModelFormat, ModelRequest

SOURCE_FILE, DATA_FILE = "saver_output.c", "params.bin"


def _source_file(source: Any) -> Path | None:
    if not isinstance(source, str | os.PathLike):
        return None
    path = Path(source)
    if path.name == DATA_FILE:
        return path.with_name(SOURCE_FILE)
    if os.path.isfile(path / SOURCE_FILE):
        return path / SOURCE_FILE
    return path if path.suffix.lower() == ".c" else None


def _load(request: ModelRequest) -> tuple[Model, Any]:
    from .model import SaverModel  # onnx is slow to import.

    file = _source_file(request.source)
    assert file
    graph = request.options.pop("graph", None)
    return SaverModel(file, graph, request.role, request.outside), request.inputs


FORMAT = ModelFormat(
    summary="QNN Saver's saver_output.c",
    recognises=lambda source: _source_file(source) is not None,
    load=_load,
)
