"""Registers ONNX. Its files have no signature, so it takes whatever no other format does."""

from __future__ import annotations

from typing import Any

from ...contracts.model import Model
from ...contracts.model_format import ModelFormat, ModelRequest


def _load(request: ModelRequest) -> tuple[Model, Any]:
    from .model import OnnxModel  # onnx is slow to import.

    return OnnxModel(request.source, request.role, request.outside), request.inputs


FORMAT = ModelFormat(summary="an ONNX model", recognises=None, load=_load)
