"""Registers .tflite files."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...common import extras
from ...common.files import readable
from ...contracts.model import Model
from ...contracts.model_file import ModelFile
from ...contracts.model_format import ModelFormat, ModelRequest
from .names import IDENTIFIER, IDENTIFIER_BYTES, SIGNATURE, TFLITE


def _recognises(source: Any) -> bool:
    if isinstance(source, ModelFile):
        return source.form == TFLITE
    if not isinstance(source, str | os.PathLike):
        return False
    path = Path(source)
    if os.path.isfile(path):
        with suppress(OSError), path.open("rb") as stream:
            if stream.read(IDENTIFIER_BYTES.stop)[IDENTIFIER_BYTES] == IDENTIFIER:
                return True
    return path.suffix.lower() == f".{TFLITE}"


def _load(request: ModelRequest) -> tuple[Model, Any]:
    with extras.needed("litert"):
        from .model import TfliteModel, read_file

    file, path = request.source, None
    if not isinstance(file, ModelFile):
        path = readable(file, request.role)
        options = dict(request.like.file.options) if isinstance(request.like, TfliteModel) else {}
        if SIGNATURE in request.options:
            options[SIGNATURE] = request.options[SIGNATURE]
        file = read_file(path, options)
    request.options.pop(SIGNATURE, None)
    return TfliteModel(file, request.role, request.outside, request.like, path), request.inputs


FORMAT = ModelFormat(summary="a .tflite file", recognises=_recognises, load=_load)
