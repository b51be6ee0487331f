"""Registers PyTorch's modules, their methods, exported programs, and their files."""

from __future__ import annotations

import os
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..._core import InputError
from ...common import extras
from ...common.files import first_bytes
from ...contracts.model import Model
from ...contracts.model_format import ModelFormat, ModelRequest
from ...contracts.steps import PROGRAM_FILE
from .kinds import is_module_or_program, owner_of

_ETRECORD, _EXPORTED, _LOWERED = "etrecord", "pt2", "pte"
_TORCHSCRIPT, _CHECKPOINT = "torchscript", "checkpoint"
_BY_MEMBER = {"archive_format": _EXPORTED, "constants.pkl": _TORCHSCRIPT, "data.pkl": _CHECKPOINT}
"""PyTorch's files are zip archives, and the first of these members that one has tells its kind."""
_SIGNATURE_OFFSET = 4  # After FlatBuffers' offset of the root.

_EXPORT_IT = "give the torch.nn.Module in Python, or a .pt2 file from torch.export.save"
_REFUSALS = {
    _TORCHSCRIPT: f"is TorchScript, which torch.export cannot read; {_EXPORT_IT}, "
    "or an ONNX file from torch.onnx.export(..., dynamo=False)",
    _CHECKPOINT: f"is a checkpoint from torch.save, which has no graph; {_EXPORT_IT}",
}


def _kind_of_file(source: Any) -> str | None:
    """By its content. An ETRecord, or a file that is cut short, goes by its name."""
    if not isinstance(source, str | os.PathLike):
        return None
    path = Path(source)
    endings = path.name.lower().split(".")[-2:]
    if path.name == PROGRAM_FILE:
        return _EXPORTED
    if _ETRECORD in endings:
        return _ETRECORD
    with suppress(OSError, zipfile.BadZipFile):
        if path.is_file() and first_bytes(path).startswith(b"ET1", _SIGNATURE_OFFSET):
            return _LOWERED
        if path.is_file() and first_bytes(path).startswith(b"PK"):
            with zipfile.ZipFile(path) as archive:
                members = {name.partition("/")[2] for name in archive.namelist()}
            return next((kind for name, kind in _BY_MEMBER.items() if name in members), None)
    return endings[-1] if endings[-1] in (_EXPORTED, _LOWERED) else None


def _is_scripted(source: Any) -> bool:
    """A scripted or traced module, one of its methods, or such a function."""
    names = {kind.__name__ for kind in type(owner_of(source)).__mro__}
    return not names.isdisjoint({"ScriptModule", "ScriptMethod", "ScriptFunction"})


def _load(request: ModelRequest) -> tuple[Model, Any]:
    kind = _kind_of_file(request.source)
    if _is_scripted(request.source):
        raise InputError(f"the {request.role} {_REFUSALS[_TORCHSCRIPT]}")
    if kind in _REFUSALS:
        raise InputError(f"the {request.role} {request.source} {_REFUSALS[kind]}")
    if kind in (_ETRECORD, _LOWERED):
        with extras.needed("executorch"):
            from . import etrecord, lowered
        return etrecord.load(request) if kind == _ETRECORD else lowered.load(request)
    with extras.needed("torch"):
        from . import loading
    return loading.load(request)


FORMAT = ModelFormat(
    summary="a .pt2 file or an ETRecord",
    recognises=lambda x: bool(_kind_of_file(x)) or is_module_or_program(x) or _is_scripted(x),
    load=_load,
    needs_example=is_module_or_program,
)
