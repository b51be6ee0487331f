"""Holding a model's graph against the framework that it came from."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from .. import _core
from ..contracts.backend import Arrays
from ..contracts.dump import Dump

FrameworkRun = Callable[[Arrays, bool], dict[str, NDArray[Any]] | None]
"""As `Model.run_in_framework`."""


def diagnose_export(
    graph: _core.Graph,
    run: FrameworkRun,
    sample: Arrays,
    interpreter: _core.Interpreter,
    options: _core.Options,
) -> _core.Diagnosis | None:
    """None if the framework is not at hand, or gives the graph's outputs."""
    outputs = run(sample, False)
    if outputs is None or _core.reproduces(interpreter, graph, sample, outputs):
        return None
    diagnosis = _core.Diagnosis(graph, interpreter, options.for_source())
    diagnosis.add_recorded(sample, Dump.of_arrays("", run(sample, True) or {}).observation(0), None)
    return diagnosis
