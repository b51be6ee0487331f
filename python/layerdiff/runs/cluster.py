"""Samples on Dask workers, with the result that one process would give.

A worker examines a sample under a briefing: the findings so far. Its statistics are merged in the
samples' order. If a worker reports a new finding while an earlier sample was adding one, its sample
is run again.
"""

from __future__ import annotations

import itertools
import logging
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from typing import Any

import distributed

from .. import _core
from ..common.environment import VERSION
from ..contracts.backend import Arrays
from ..driving import launcher
from .checker import Checker
from .job import Job, Report, examine_sample
from .spreading import Cluster, Outcome

_IN_FLIGHT_PER_THREAD = 3
_SECONDS_WITHOUT_WORKERS = 120
_SECONDS_TO_CONNECT = 20
_SECONDS_BETWEEN_COUNTS = 5  # Of the cluster's threads.
_SECONDS_PER_WAIT = 2


def examine(
    stack: ExitStack,
    cluster: Cluster,
    checker: Checker,
    samples: Iterator[tuple[int, Arrays]],
    wants_tensors: bool,
) -> Iterator[Outcome]:
    job = Job(checker, wants_tensors)
    client = cluster.client or _connect(stack, cluster)
    stack.callback(_withdraw, client, job.name)
    _hand_out(client, job)
    diagnosis = checker.diagnosis
    flying: deque[tuple[int, Arrays, bytes, Any]] = deque()
    stack.callback(flying.clear)

    def submit(index: int, sample: Arrays) -> tuple[int, Arrays, bytes, Any]:
        briefing = diagnosis.briefing()
        # In one object, so that Dask does not take tensors' names for its keys.
        task = _Task(job.name, index, sample, briefing)
        return index, sample, briefing, client.submit(task, pure=False, priority=-index)

    room = 1  # The first sample goes alone. It settles the precision, which the others need.
    counted = 0.0
    while not checker.stopped:
        flying.extend(itertools.starmap(submit, itertools.islice(samples, room - len(flying))))
        if not flying:
            return
        index, sample, briefing, future = flying.popleft()
        report = _wait(client, future, index)
        if report.briefing != briefing and briefing != diagnosis.briefing():
            *_, again = submit(index, sample)
            report = _wait(client, again, index)
        diagnosis.merge(report.state)
        if report.briefing != briefing:
            checker.announce_findings()
        checker.setup.notes.extend(set(report.notes) - set(checker.setup.notes))
        checker.setup.facts.update(report.facts)
        checker.stopped = report.stopped
        yield sample, report.tensors
        if time.monotonic() > counted + _SECONDS_BETWEEN_COUNTS:
            counted = time.monotonic()
            room = max(1, len(flying), _IN_FLIGHT_PER_THREAD * sum(client.nthreads().values()))


def _hand_out(client: Any, job: Job) -> None:
    try:
        client.register_plugin(job)
    except Exception as error:
        # Old versions of Dask raise a plain Exception that quotes the worker's.
        if "ModuleNotFoundError" not in repr(error):
            raise
        raise _core.InputError(
            f"a Dask worker lacks a module ({error}); each needs layerdiff {VERSION} and the target"
        ) from None


class _Task:
    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments
        self.__name__ = "layerdiff"

    def __call__(self) -> Report:
        return examine_sample(*self._arguments)


def _wait(client: Any, future: Any, index: int) -> Report:
    seen = time.monotonic()
    while time.monotonic() < seen + _SECONDS_WITHOUT_WORKERS:
        try:
            with suppress(TimeoutError, distributed.TimeoutError):
                report: Report = future.result(timeout=_SECONDS_PER_WAIT)
                return report
            if client.nthreads():
                seen = time.monotonic()
        except distributed.KilledWorker:
            raise _core.TargetError(
                f"sample {index} ended every worker that took it; check it without workers to see why"
            ) from None
        except RuntimeError as error:
            if "deserialization of the task graph" not in str(error):
                raise
            raise _core.InputError(
                f"the Dask scheduler cannot read our tasks; it needs layerdiff {VERSION} too"
            ) from None
        except (CancelledError, distributed.comm.CommClosedError):
            raise _core.TargetError("the Dask scheduler went away") from None
    raise _core.TargetError(f"the cluster has had no worker for {_SECONDS_WITHOUT_WORKERS} s")


def _withdraw(client: Any, name: str) -> None:
    if client.status == "running":
        with suppress(Exception):  # The cluster may be gone, which is reported already.
            client.unregister_worker_plugin(name)


def _connect(stack: ExitStack, cluster: Cluster) -> Any:
    address = cluster.scheduler or _start(stack, cluster.workers or 1)
    try:
        client = distributed.Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise _core.InputError(f"cannot reach the Dask scheduler {address}: {error}") from None
    stack.enter_context(client)
    if cluster.workers:
        try:
            client.wait_for_workers(cluster.workers, timeout=_SECONDS_WITHOUT_WORKERS)
        except (TimeoutError, distributed.TimeoutError):
            raise _core.TargetError(
                "the local workers did not start; try without --workers"
            ) from None
    return client


def _start(stack: ExitStack, workers: int) -> str:
    """Dask's own workers would run the user's script again, so these are started as runtimes are."""
    local = distributed.LocalCluster(
        n_workers=0,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
    )
    stack.enter_context(local)
    threads = str(max(1, _core.thread_count() // workers))
    for _ in range(workers):
        stack.callback(launcher.start(Job.__module__, local.scheduler_address, threads).end)
    return str(local.scheduler_address)
