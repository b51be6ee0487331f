"""The worker's side of cluster.py."""

from __future__ import annotations

import asyncio
import os
import secrets
import tempfile
import threading
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import distributed
from google.protobuf.message import EncodeError

from .. import _core
from ..common.environment import VERSION
from ..common.files import scratch_folder
from ..common.progress import Meter
from ..contracts.backend import Arrays, Backend
from ..contracts.live import Live
from ..contracts.model import Model
from ..contracts.model_file import FileModel, ModelFile
from ..driving.registry import DEFAULT_TARGET
from ..models.onnx.model import Held, OnnxModel
from .checker import Checker
from .journal import write_piece
from .setup import Setup, takes_any_taps

_ONE_AT_A_TIME = threading.Lock()  # A target serves one sample; the core has threads of its own.


@dataclass
class Report:
    state: bytes
    briefing: bytes
    tensors: bytes
    """A piece of the trace, if the sample may matter."""
    notes: list[str]
    facts: dict[str, Any]
    stopped: bool


def _can_be_sent(model: Model) -> bool:
    """Any other subclass has an original in a form that is not sent."""
    return type(model) is OnnxModel or isinstance(model, FileModel)


def _packed(model: Model) -> Held | ModelFile:
    if isinstance(model, FileModel):
        return model.file
    assert isinstance(model, OnnxModel)
    try:
        model.whole.ByteSize()
    except (EncodeError, ValueError):
        raise _core.InputError("a model over 2 GB cannot be sent to workers") from None
    return Held(model.whole, None, model.name, model.sha256)


class Job(distributed.WorkerPlugin):  # type: ignore[misc]
    """Dask sends a plug-in to each worker once, and to those that join later."""

    def __init__(self, checker: Checker, wants_tensors: bool) -> None:
        setup = checker.setup
        self.name = f"layerdiff-{secrets.token_hex(8)}"
        self._version = VERSION
        self._target, self._reference = setup.sources.target, setup.sources.reference
        model, executed = setup.model, setup.executed
        runs = all(takes_any_taps(x) for x in (setup.target, setup.reference) if x)
        named = all(isinstance(x, str | Backend | None) for x in (self._target, self._reference))
        if not (runs and named and _can_be_sent(model) and _can_be_sent(executed)):
            raise _core.InputError(
                "workers take an ONNX model or a .tflite file, and a target that they can run, "
                f"such as {DEFAULT_TARGET}; check anything else without them"
            )
        assert isinstance(setup.target, Live)
        self._model = _packed(model)
        self._executed = None if executed is model else _packed(executed)
        self._options = dict(setup.options)
        self._option_files = setup.target.option_files()
        self._settings, self._steps = checker.settings, setup.steps or None
        self._keeps_all, self._wants_tensors = checker.keeps_all, wants_tensors
        self._stack: ExitStack | None = None
        self._checker: Checker | None = None
        self._scratch = Path()

    def teardown(self, worker: object) -> None:
        if self._stack:
            self._stack.close()

    def _open(self) -> Checker:
        if self._version != VERSION:
            raise _core.InputError(f"every worker needs layerdiff {self._version}")
        self._stack = self._stack or ExitStack()
        self._scratch = scratch_folder(self._stack)
        for key, text in self._option_files.items():
            self._options[key] = str(self._scratch / key)
            Path(self._options[key]).write_text(text, "utf-8")
        setup = Setup(
            self._stack,
            self._model,
            self._target,
            None,
            options=self._options,
            target_model=self._executed,
            accumulator=self._settings.accumulator,
            reference=self._reference,
            names=self._settings.map,
            steps=self._steps,
        )
        return Checker(setup, self._settings, Meter(), self._keeps_all)

    def examine(self, index: int, sample: Arrays, briefing: bytes) -> Report:
        checker = self._checker = self._checker or self._open()
        checker.diagnosis.restore(briefing)
        runs = checker.add(index, sample)
        after, tensors = checker.diagnosis.briefing(), b""
        if self._wants_tensors and runs and (self._keeps_all or index == 0 or after != briefing):
            write_piece(self._scratch / "piece.h5", runs)
            tensors = (self._scratch / "piece.h5").read_bytes()
        setup = checker.setup
        assert isinstance(setup.target, Live)
        facts = {k: v for k, v in setup.target.describe().items() if k != "options"}
        return Report(checker.diagnosis.save(), after, tensors, setup.notes, facts, checker.stopped)


def examine_sample(job: str, index: int, sample: Arrays, briefing: bytes) -> Report:
    with _ONE_AT_A_TIME:
        plugin = distributed.get_worker().plugins[job]
        assert isinstance(plugin, Job)
        return plugin.examine(index, sample, briefing)


def serve(scheduler: str, threads: str) -> None:
    """A local worker's main function."""
    os.environ["LAYERDIFF_THREADS"] = threads

    async def work() -> None:
        async with distributed.Worker(
            scheduler,
            nthreads=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            memory_limit=0,
            local_directory=tempfile.gettempdir(),
        ) as worker:
            await worker.finished()

    asyncio.run(work())
