"""A started backend, as the core calls it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from .. import _core
from ..dumps.numpy_files import as_array
from ..importers.onnx_model import Model
from .base import Arrays, Backend


@dataclass
class Context:
    """What a backend is started with."""

    model: Model
    interpreter: _core.Interpreter
    options: dict[str, str]
    accumulator: str | None
    samples: Callable[[], Iterator[Arrays]]
    stack: ExitStack

    def allow_only(self, target: str, *keys: str) -> None:
        for key in self.options:
            if key not in keys:
                raise _core.InputError(
                    f"{target} has no option '{key}'; it takes {', '.join(keys) or 'none'}"
                )


@dataclass
class Live:
    name: str
    backend: _core.Backend
    precision: str | None = None
    accumulator: str | None = None
    graph: _core.Graph | None = None
    """What it runs, if it rewrites the model."""
    describe: Callable[[], dict[str, Any]] = dict


def in_process(backend: Backend, context: Context) -> Live:
    name = type(backend).__name__
    context.allow_only(name)

    def record(inputs: Arrays, taps: list[str], _disabled: list[str]) -> _core.Recording:
        tensors: dict[str, NDArray[Any]] = {}

        def sink(tensor: str, array: NDArray[Any]) -> None:
            # Runtimes reuse their buffers.
            tensors[tensor] = as_array(array, f"the tensor '{tensor}'").copy()

        try:
            backend.run(
                context.model.proto, {key: x.copy() for key, x in inputs.items()}, taps, sink
            )
        except Exception as error:
            raise _core.TargetError(f"{type(error).__name__}: {error}") from error
        return _core.Recording(list(tensors), tensors.__getitem__)

    return Live(name, _core.Backend(record, list), backend.precision, describe=backend.describe)
