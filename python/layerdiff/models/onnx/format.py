"""Registers ONNX. Its files have no signature, so it takes whatever no other format does."""

from __future__ import annotations

from typing import Any

from ...contracts.model import COUNTED_NAMES, Model
from ...contracts.model_format import ModelFormat, ModelRequest


def _load(request: ModelRequest) -> tuple[Model, Any]:
    from .interface import with_interface_of
    from .model import OnnxModel  # onnx is slow to import.

    model = OnnxModel(request.source, request.role, request.outside)
    if request.like and COUNTED_NAMES in request.like.metadata:
        model = with_interface_of(request.like, model)
    return model, request.inputs


FORMAT = ModelFormat(summary="an ONNX model", recognises=None, load=_load)
