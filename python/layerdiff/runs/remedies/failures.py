"""Why a target does not run a model: its optimiser, or the model itself."""

from __future__ import annotations

from contextlib import suppress

from ... import _core
from .reruns import Reruns, switches_for, without_passes


def way_to_run(reruns: Reruns) -> str | None:
    """What makes the model run, as a sentence. None if nothing that was tried does."""
    with suppress(_core.TargetError, _core.InputError):
        reruns.as_it_is()
        return None  # It failed only with taps, or only once, so no change can be credited.
    with suppress(_core.TargetError, _core.InputError):
        if passes := reruns.failing_passes():
            return f"its optimiser is at fault: the model runs if you {without_passes(passes)}"
    for switch in switches_for(reruns.setup, "failure"):
        with suppress(_core.TargetError, _core.InputError):
            reruns.switched(switch)
            return f"the model runs if you {switch}"
    return None
