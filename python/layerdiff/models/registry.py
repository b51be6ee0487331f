"""The model formats. Each folder here has a format.py, whose `FORMAT` describes it."""

from __future__ import annotations

from typing import Any

from ..common.discovery import modules_in_folders
from ..contracts.model import Model
from ..contracts.model_format import ModelFormat, ModelRequest


def formats() -> list[ModelFormat]:
    return [module.FORMAT for module in modules_in_folders("layerdiff.models", "format")]


def _format_of(source: Any) -> ModelFormat:
    known = formats()
    for candidate in known:
        if candidate.recognises and candidate.recognises(source):
            return candidate
    return next(candidate for candidate in known if candidate.recognises is None)


def needs_example(source: Any) -> bool:
    """Whether loading `source` reads a sample of the inputs."""
    question = _format_of(source).needs_example
    return question is not None and question(source)


def load(request: ModelRequest) -> tuple[Model, Any]:
    """Returns the model, and the inputs as `read_samples` takes them."""
    return _format_of(request.source).load(request)
