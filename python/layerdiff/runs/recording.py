"""Recording an application's own calls to its runtime, as a trace that can be replayed."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from .. import _core
from ..common.environment import environment
from ..contracts.backend import Arrays
from ..contracts.dump import recording_of
from ..contracts.model_format import OutsideEvaluator
from ..driving import registry
from ..models.onnx.model import OnnxModel
from ..tensor_files.trace import Recorder, Taken
from .sessions import store_model

_ONE_RECORDING = threading.Lock()
# How many frames lie between each warning and the application's own line.
_FRAMES_FROM_CALL, _FRAMES_FROM_BLOCK = 5, 3


class _CallLog:
    """Never fails the application's call: what it cannot record, it warns of and notes."""

    def __init__(self, recorder: Recorder) -> None:
        self.facts: dict[str, Any] = {}
        self.is_open = True
        self._recorder = recorder
        self._lock = threading.RLock()
        self._unrecorded: list[str] = []
        self._first_graph: _core.Graph | None = None
        self._models: dict[str, dict[str, Any]] = {}
        self._sessions: list[dict[str, Any]] = []

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (_core.InputError, RuntimeError, TypeError) as error:
            note = f"a call was not recorded: {error}"
            if note not in self._unrecorded:
                self._unrecorded.append(note)
                warnings.warn(f"layerdiff: {note}", stacklevel=_FRAMES_FROM_CALL)

    def add_session(self, model: Any, target: str, options: dict[str, str]) -> int:
        loaded = OnnxModel(model, "model", OutsideEvaluator())
        self._first_graph = self._first_graph or loaded.graph
        key = f"{loaded.sha256} {loaded.weight_files()}"
        if key not in self._models:
            self._models[key] = store_model(self._recorder, loaded.held())
        self._sessions.append(
            {
                "model": self._models[key],
                "target_model": None,
                "target": target,
                "options": options,
                "settings": {},
                "samples": [],
            }
        )
        return len(self._sessions) - 1

    def add_call(self, session: int, inputs: Arrays, outputs: Arrays) -> None:
        entry, index = self._sessions[session], len(self._recorder)
        taps = recording_of(outputs)
        self._recorder.add(Taken(inputs, _core.Observation([_core.Batch(0, taps)], taps), index))
        if not entry["samples"]:  # A session that is never called is left out.
            self._recorder.sessions.append(entry)
        entry["samples"].append(index)

    def close(self) -> bool:
        """Writes the trace, and returns whether there was a call to write."""
        with self._lock:
            self.is_open = False
            if len(self._recorder) == 0:
                return False
            facts = {"application": True, "unrecorded": self._unrecorded, **self.facts}
            self._recorder.commit(self._first_graph, None, environment() | facts)
            return True


@contextmanager
def recording(path: Path) -> Iterator[None]:
    if not _ONE_RECORDING.acquire(blocking=False):
        raise _core.InputError(
            "layerdiff.record is active already, and does not nest; end the outer `with` block first"
        )
    with ExitStack() as stack:
        stack.callback(_ONE_RECORDING.release)
        log = _CallLog(stack.enter_context(Recorder(path)))
        for spec in registry.specs():
            if spec.record:
                stack.enter_context(spec.record(log))
        try:
            yield
        finally:  # The calls before a crash are the ones worth having.
            if not log.close():
                warnings.warn(
                    f"layerdiff: no call to record, so {path} was not written",
                    stacklevel=_FRAMES_FROM_BLOCK,
                )
