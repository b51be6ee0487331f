"""From a `Setup` to a `Result`."""

from __future__ import annotations

import hashlib
import inspect
import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from .. import _core
from ..common import extras
from ..common.environment import VERSION, environment
from ..common.files import PathLike
from ..common.progress import Meter
from ..contracts.backend import Backend
from ..contracts.live import Live
from ..reports.wording import counted
from ..tensor_files.trace import Recorder
from . import folder as run_folder
from . import worst_samples
from .baseline import Baseline
from .checker import Checker
from .journal import Journal
from .remedies.following_up import FollowUp
from .result import Result
from .sessions import store_session
from .settings import Settings
from .setup import Setup
from .spreading import Cluster, Outcome


def diagnose(
    stack: ExitStack,
    setup: Setup,
    settings: Settings,
    meter: Meter,
    out: PathLike | None = None,
    keep_all: bool = False,
    cluster: Cluster | None = None,
    baseline: Baseline | None = None,
) -> Result:
    checker = Checker(setup, settings, meter, keep_all)
    folder = stack.enter_context(run_folder.claim(out, setup.protected)) if out else None
    journal = None
    if folder:
        journal = Journal(
            folder.work, _identity(setup, settings, keep_all), keep_all, setup.samples
        )
    samples = journal.resume(checker.diagnosis) if journal else iter(setup.samples)
    done = journal.done if journal else 0
    if done:
        setup.notes.append(f"resumed an interrupted run after {done} samples")

    def checkpoint() -> None:
        if journal:
            # A sample that was cut short must not be resumed as if it had been judged.
            journal.checkpoint(checker.diagnosis, saves_state=not settings.is_out_of_time())

    def examine_here() -> Iterator[Outcome]:
        for index, sample in enumerate(samples, done):
            checkpoint()
            yield sample, checker.add(index, sample)
            if checker.stopped:
                return

    outcomes = examine_here()
    if cluster:
        with extras.needed("dask"):
            from .cluster import examine
        outcomes = examine(stack, cluster, checker, enumerate(samples, done), bool(out))
    meter.samples(done, setup.samples.expected())
    follow_up = FollowUp(setup, settings, meter, done)
    for sample, tensors in outcomes:
        follow_up.keep(sample, checker.diagnosis)
        if journal:
            journal.add(sample, tensors, checker.diagnosis)
        if cluster and not checker.stopped:
            checkpoint()
        del tensors
        meter.advance()

    meter.samples(0, None)  # It shows stages again.
    data = conclude(checker, follow_up)
    result = Result(baseline.add_to(data) if baseline else data)
    if folder and journal:
        with Recorder(folder.stage / run_folder.TRACE) as recorder:
            journal.write(recorder, checker.diagnosis)
            if data["findings"]:
                store_session(recorder, setup, settings)
            recorder.commit(setup.model.graph, setup.converted, data["environment"])
        folder.publish(result)
    return result


def conclude(checker: Checker, follow_up: FollowUp) -> dict[str, Any]:
    """The result's JSON, once the samples have been through."""
    data = checker.result()
    left = (checker.setup.samples.expected() or 0) - data["coverage"]["samples"]
    if _core.NOT_ALL_JUDGED in data["doubts"] and left > 0:
        data["notes"].insert(0, f"the time limit left {counted(left, 'sample')} unchecked")
    follow_up.complete(data)
    worst_samples.describe(data["worst_samples"], checker.setup.samples)
    data["environment"] = {**environment(), **checker.setup.environment()}
    return data


def _identity(setup: Setup, settings: Settings, keep_all: bool) -> str:
    """Changes when the model, the target, a file that they read or a setting does."""
    models = (setup.model, setup.executed)
    encodings = setup.target.encodings if isinstance(setup.target, Live) else {}
    parts = [
        VERSION,
        {k: v for k, v in setup.environment().items() if isinstance(v, str | int)},
        setup.options,
        settings.stored(),
        settings.screen,
        keep_all,
        setup.steps,
        {name: (e.scales, e.zero_points) for name, e in encodings.items()},
        [model.sha256 for model in models],
        *(_stamp(file) for model in models for file in model.weight_files()),
        *map(_stamp, (*setup.sources, *setup.options.values())),
        *((c.name, _code(c.function)) for c in settings.comparators),
    ]
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _stamp(source: object) -> object:
    if isinstance(source, Backend):
        return _code(type(source))
    if not isinstance(source, str | os.PathLike) or not os.path.exists(source):
        return None
    if str(source) == os.sep:  # An option may be "/", and the whole disk is not to be searched.
        return []
    files = [Path(source), *sorted(Path(source).rglob("*"))]
    return [(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in files if f.is_file()]


def _code(thing: Any) -> str:
    with suppress(OSError, TypeError):
        return inspect.getsource(thing)
    return str(getattr(thing, "__qualname__", type(thing)))
