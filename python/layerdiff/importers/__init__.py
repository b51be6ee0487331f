"""Models of other frameworks, as graphs of the core."""

from __future__ import annotations

import inspect
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import _extras

if TYPE_CHECKING:
    from .onnx_model import Model
    from .onnx_outside import OutsideEvaluator


def is_module(value: object) -> bool:
    torch = sys.modules.get("torch")  # Whoever has a module has imported it.
    return torch is not None and isinstance(value, torch.nn.Module)


def needs_example(source: Any) -> bool:
    """Whether `source` is a PyTorch module, method or program, which is exported on a sample."""
    owner = source.__self__ if inspect.ismethod(source) else source
    return type(source).__name__ == "ExportedProgram" or is_module(owner)


def load(
    source: Any,
    inputs: Any,
    options: dict[str, str],
    outside: OutsideEvaluator,
    like: Model | None = None,
) -> tuple[Model, Any]:
    """The model, and the inputs as `read_samples` takes them. A target model is `like` the user's."""
    from .onnx_model import Model

    role = "target model" if like else "model"
    if (
        isinstance(source, str | os.PathLike)
        and "etrecord" in Path(source).name.lower().split(".")[-2:]
    ):
        names = ([spec.name for spec in like.inputs], like.outputs) if like else ((), ())
        record = _extras.load("layerdiff.pytorch.etrecord", "executorch")
        model = record.RecordedModel(Path(source), options.pop("method", None), *names, outside)
        return model, model.adapt(inputs)
    if needs_example(source):
        loaded: tuple[Model, Any] = _extras.load("layerdiff.pytorch.model", "torch").load(
            source, inputs, role, outside, like
        )
        return loaded
    return Model(source, role, outside), inputs
