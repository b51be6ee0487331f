"""Calling a `Backend`, in this process or in a child."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ..contracts.backend import Arrays, Backend, Sink, is_optimising


class Driver:
    """Touches the optimising members only of a backend that has declared them."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._optimising = is_optimising(backend)
        self._model: Any = None

    @property
    def reads_external_data(self) -> bool:
        return self._optimising and self.backend.reads_external_data

    def load(self, model: Any, weights_folder: Path | None = None) -> None:
        self._model = model
        if self._optimising:
            self.backend.weights_folder = weights_folder
            self.backend.prepare(model)

    def run(self, inputs: Arrays, taps: list[str], disabled: list[str], sink: Sink) -> None:
        if self._optimising:
            self.backend.disabled = disabled
        self.backend.run(self._model, inputs, taps, sink)

    def passes(self) -> list[str]:
        return list(self.backend.passes(self._model)) if self._optimising else []

    def fallen_back(self) -> dict[str, str]:
        return dict(self.backend.fallen_back) if self._optimising else {}

    def withheld(self) -> list[str]:
        return list(self.backend.withheld) if self._optimising else []
