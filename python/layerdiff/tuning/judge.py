"""How the outputs of a variant do against the budget and the task."""

from __future__ import annotations

import math
from typing import Any

from .. import _core
from ..contracts.backend import Arrays
from ..contracts.model import Model
from ..runs.settings import Settings


def decibels(error: float) -> float | str:
    """As JSON holds it. `error` is a ratio of energies."""
    if error == 0:
        return "Infinity"
    return -10 * math.log10(error) if math.isfinite(error) else "-Infinity"


class Judge:
    def __init__(self, model: Model, settings: Settings, precision: str) -> None:
        """A bad budget fails now, before any run."""
        self.budget = settings.budget or _core.default_budget(precision)
        _core.try_outputs({}, {}, self.budget)

    def trial(self, inputs: Arrays, expected: Arrays, actual: Arrays) -> _core.Trial:
        return _core.try_outputs(expected, actual, self.budget)

    def gain(self, samples: int, before: _core.Trial, after: _core.Trial) -> dict[str, Any]:
        return {
            "samples": samples,
            "before_db": decibels(before.error),
            "after_db": decibels(after.error),
        }
