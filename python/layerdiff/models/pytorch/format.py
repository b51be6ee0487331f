"""Registers PyTorch's modules, their methods, exported programs and ETRecords."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from ...common import extras
from ...contracts.model import Model
from ...contracts.model_format import ModelFormat, ModelRequest
from .kinds import is_module_or_program


def _is_etrecord(source: Any) -> bool:
    """By its name, such as model.etrecord or etrecord.bin."""
    if not isinstance(source, str | os.PathLike):
        return False
    return "etrecord" in Path(source).name.lower().split(".")[-2:]


def _load(request: ModelRequest) -> tuple[Model, Any]:
    if _is_etrecord(request.source):
        with extras.needed("executorch"):
            from . import etrecord
        return etrecord.load(request)
    with extras.needed("torch"):
        from . import model
    return model.load(request)


FORMAT = ModelFormat(
    summary="an ETRecord",
    recognises=lambda source: _is_etrecord(source) or is_module_or_program(source),
    load=_load,
    needs_example=is_module_or_program,
)
