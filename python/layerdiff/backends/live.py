"""A started backend, as the core calls it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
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
    """What the target is to run."""
    source: Model
    """The user's model, which may be the same."""
    interpreter: _core.Interpreter
    options: dict[str, str]
    accumulator: str | None
    samples: Callable[[], Iterable[Arrays]]
    stack: ExitStack
    names: dict[str, str]
    """The user's name map. A target that applies it itself empties it."""
    notes: list[str]

    def timeout(self) -> float:
        """Takes the option out, since it is ours and not the runtime's."""
        text = self.options.pop("timeout", "3600")
        with suppress(ValueError):
            if 0 < float(text) < 1e6:
                return float(text)
        raise _core.InputError(f"the timeout must be a number of seconds, not '{text}'")

    def allow_only(self, target: str, *keys: str) -> None:
        for key in self.options:
            if key not in keys:
                raise _core.InputError(
                    f"{target} has no option '{key}'; it takes {', '.join(keys) or 'none'}"
                )


class Lost(_core.TargetError):
    """The target hung or went away, so fewer taps would not help."""

    is_final = True
    """Makes it pass through the core, which would try again."""


class Runner(ABC):
    """The methods of the core's `Backend`."""

    @abstractmethod
    def record(self, inputs: Arrays, taps: list[str], disabled: list[str]) -> _core.Recording: ...

    def choose_taps(self, tappable: list[str]) -> list[str]:
        return tappable

    def passes(self) -> list[str]:
        return []

    def fallen_back(self) -> dict[str, str]:
        return {}


@dataclass
class Live:
    name: str
    backend: _core.Backend | None = None
    precision: str | None = None
    accumulator: str | None = None
    graph: _core.Graph | None = None
    """What it runs, if it rewrites the model."""
    describe: Callable[[], dict[str, Any]] = dict
    observe: Callable[[Arrays], _core.Observation] | None = None
    """In place of `backend`, if it chooses its taps itself or gives them as a dump does."""
    quantises_blindly: bool = False
    """It rounds to 8 bits with scales that are not known."""
    encodings: dict[str, _core.TensorEncoding] = field(default_factory=dict)
    """Those of a simulated integer target."""


class _InProcess(Runner):
    def __init__(self, backend: Backend, model: Model) -> None:
        self._backend = backend
        self._model = model

    def choose_taps(self, tappable: list[str]) -> list[str]:
        return self._model.worth_tapping(tappable)

    def record(self, inputs: Arrays, taps: list[str], disabled: list[str]) -> _core.Recording:
        tensors: dict[str, NDArray[Any]] = {}

        def sink(tensor: str, array: NDArray[Any]) -> None:
            # Runtimes reuse their buffers.
            tensors[tensor] = as_array(array, f"the tensor '{tensor}'").copy()

        try:
            self._backend.run(
                self._model.whole, {key: x.copy() for key, x in inputs.items()}, taps, sink
            )
        except Exception as error:
            raise _core.TargetError(f"{type(error).__name__}: {error}") from error
        return _core.Recording(list(tensors), tensors.__getitem__)


def in_process(backend: Backend, context: Context) -> Live:
    name = type(backend).__name__
    context.allow_only(name)
    runner = _InProcess(backend, context.model)
    return Live(name, _core.Backend(runner), backend.precision, describe=backend.describe)
