"""Tensors that a target gave earlier."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from numpy.typing import NDArray

from .. import _core
from .raw_form import RawForm

Readers = dict[str, Callable[[], NDArray[Any]]]
"""One sample, whose tensors are read on demand."""


def recording_of(arrays: Mapping[str, NDArray[Any]]) -> _core.Recording:
    return _core.Recording(list(arrays), arrays.__getitem__)


@dataclass
class Dump:
    """A recorded target."""

    name: str
    count: int
    read: Callable[[int], _core.Observation]
    environment: dict[str, Any] = field(default_factory=dict)
    structure: _core.Graph | None = None
    """The nodes of the model, without weights."""
    graph: _core.Graph | None = None
    """What the target ran, if that was not the model itself."""
    input_forms: dict[str, RawForm] | None = None
    """Set if it read its inputs from headerless files: how it held them, as far as is known.
    A layout that the values show is filled in, for `read` to go by."""
    options: tuple[str, ...] = ()
    """The options that its reader takes."""
    close: Callable[[], None] | None = None
    """Called when the run is over."""
    quantises_blindly: ClassVar[bool] = False

    @staticmethod
    def of(name: str, samples: Sequence[_core.Recording]) -> Dump:
        if not samples:
            raise _core.InputError(f"{name} holds no sample")
        return Dump(
            name, len(samples), lambda i: _core.Observation([_core.Batch(0, samples[i])], None)
        )

    @staticmethod
    def of_arrays(name: str, arrays: Mapping[str, NDArray[Any]]) -> Dump:
        return Dump.of(name, [recording_of(arrays)])

    @staticmethod
    def of_readers(name: str, samples: list[Readers]) -> Dump:
        def recording(readers: Readers) -> _core.Recording:
            return _core.Recording(list(readers), lambda tensor: readers[tensor]())

        return Dump.of(name, list(map(recording, samples)))

    @staticmethod
    def merged(recordings: list[_core.Recording]) -> _core.Recording:
        holders = {name: recording for recording in recordings for name in recording.names()}
        return _core.Recording(list(holders), lambda name: holders[name].read(name))

    @property
    def precision(self) -> str | None:
        return self.environment.get("precision")

    @property
    def accumulator(self) -> str | None:
        return self.environment.get("accumulator")

    @property
    def profile(self) -> str | None:
        return self.environment.get("profile")

    def observation(self, index: int) -> _core.Observation:
        if index >= self.count:
            raise _core.InputError(f"{self.name} has only {self.count} samples")
        return self.read(index)

    def tensors(self, index: int) -> _core.Recording:
        return self.merged([batch.recording for batch in self.observation(index).tapped])
