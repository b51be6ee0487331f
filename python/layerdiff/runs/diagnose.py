"""From a `Setup` to a `Result`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from .. import _core
from ..common import extras
from ..common.environment import environment
from ..common.files import PathLike
from ..common.progress import Meter
from ..reports.wording import counted
from ..tensor_files.trace import Recorder
from . import folder as run_folder
from . import worst_samples
from .baseline import Baseline
from .checker import Checker
from .identity import identity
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
        journal = Journal(folder.work, identity(setup, settings, keep_all), keep_all, setup.samples)
    samples = journal.resume(checker.diagnosis, setup.notes) if journal else iter(setup.samples)
    done = journal.done if journal else 0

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
