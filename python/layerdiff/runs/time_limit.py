"""The moment after which a check computes nothing more."""

from __future__ import annotations

import time
from dataclasses import dataclass

from .._core import InputError


@dataclass(frozen=True)
class Deadline:
    """It is a time of day, so that a worker on another machine can keep it too."""

    moment: float

    @staticmethod
    def after(seconds: float | None) -> Deadline | None:
        if seconds is None:
            return None
        if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not seconds > 0:
            raise InputError(f"the time limit must be a number of seconds above 0, not {seconds!r}")
        return Deadline(time.time() + seconds)

    def seconds_left(self) -> float:
        return self.moment - time.time()
