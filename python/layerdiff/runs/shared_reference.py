"""The reference's run of a sample, for all the variants that check it in turn."""

from __future__ import annotations

from typing import NamedTuple

from .. import _core
from ..contracts.backend import Arrays
from .setup import Setup


class _Kept(NamedTuple):
    position: int
    tensors: list[str]
    """Those of the graph. A format may give each kind of target another one."""
    sample: Arrays
    run: _core.ReferenceRun


class SharedReference:
    """It keeps only the latest sample's."""

    def __init__(self, chosen: Setup | None) -> None:
        """`chosen` has the user's own reference, if there is one."""
        self._chosen = chosen
        self._kept: _Kept | None = None
        self._trusted: _core.Recording | None = None

    def of(
        self, setup: Setup, index: int, sample: Arrays
    ) -> tuple[_core.ReferenceRun, _core.Recording | None]:
        """The interpreter's run, and that of the user's own reference."""
        tensors, kept = setup.model.computed, self._kept
        if not (kept and kept[:2] == (index, tensors) and _are_equal(kept.sample, sample)):
            self._kept = kept = None  # Two runs need not be in memory at once.
            self._trusted = self._chosen.reference_run(index, sample) if self._chosen else None
            run = _core.ReferenceRun(setup.interpreter, setup.model.graph, sample)
            self._kept = kept = _Kept(index, tensors, sample, run)
        return kept.run, self._trusted


def _are_equal(a: Arrays, b: Arrays) -> bool:
    """A dump may bring other inputs than the rest have."""
    return _core.all_meet(a, b, "different<=0")
