from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .. import _core

if TYPE_CHECKING:
    from ..inputs.raw import Form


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
    input_forms: dict[str, Form] = field(default_factory=dict)
    """How it held the inputs that it read from headerless files."""
    headerless: bool = False

    @staticmethod
    def of(name: str, recording: _core.Recording) -> Dump:
        return Dump(name, 1, lambda _: _core.Observation([_core.Batch(0, recording)], None))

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

    def observation(self, index: int) -> _core.Observation:
        if index >= self.count:
            raise _core.InputError(f"{self.name} has only {self.count} samples")
        return self.read(index)

    def tensors(self, index: int) -> _core.Recording:
        return self.merged([batch.recording for batch in self.observation(index).tapped])
