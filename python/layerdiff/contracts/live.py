"""A target that can be run: what it is started with, and how the core calls it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

from .. import _core
from .backend import Arrays
from .model import Model

_DEFAULT_TIMEOUT = "3600"
_LONGEST_TIMEOUT = 1e6  # Seconds. Much longer waits overflow in the system's calls.
_LAST_LINES = 20


@dataclass
class Context:
    """What a target is started with, or a dump is opened with."""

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
    as_shipped: bool = False
    """Whether the target may run another model than `model`: the one that the user would ship."""

    def timeout(self) -> float:
        """Takes the option out, since it is ours and not the runtime's."""
        text = self.options.pop("timeout", _DEFAULT_TIMEOUT)
        with suppress(ValueError):
            if 0 < float(text) < _LONGEST_TIMEOUT:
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
    """Tells the core to pass this error on, and not to try again."""


def with_last_lines(output: str, message: str) -> str:
    """The text of a `TargetError`: the end of what the target printed, and then our message."""
    return "\n".join([*output.splitlines()[-_LAST_LINES:], message])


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
    """A started target."""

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
    simulated: bool = False
    encodings: dict[str, _core.TensorEncoding] = field(default_factory=dict)
    """Those of a simulated integer target."""
    option_files: Callable[[], dict[str, str]] = dict
    """For each option by which a worker must be given a file, the text of that file."""
    profile: str | None = None
    """Unless its spec or its class says."""
    model: Model | None = None
    """What it runs, if that is another model than it was given."""
    named: tuple[str, dict[str, str]] | None = None
    """For a target that was given as an object: a name and options that start one like it."""
