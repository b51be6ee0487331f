"""What a run with `--out` has done so far: its state, and the tensors of the samples that matter."""

from __future__ import annotations

import base64
import hashlib
import itertools
import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from .. import _core
from ..common.files import read_json, require_room, write_bytes, write_text
from ..contracts.backend import Arrays
from ..inputs.supply import Supply, digest
from ..tensor_files.trace import Recorder, Taken
from .identity import Identity

_WORK_PER_CHECKPOINT = 20  # The time between checkpoints is this multiple of what one takes.
_OTHER_SAMPLES = "the samples have changed"


class _Checkpoint(NamedTuple):
    state: bytes
    done: int
    first: str
    all: str
    """The digests of the first sample, and of all that are done."""


class _Unusable(Exception):
    def __init__(self, reason: str, samples: Iterator[Arrays] | None = None) -> None:
        """`samples` has them from the first on, if some were read to find this out."""
        super().__init__(reason)
        self.samples = samples


def write_piece(path: Path, runs: list[Taken]) -> None:
    with Recorder(path) as recorder:
        for run in runs:
            recorder.add(run)
        recorder.commit()


class Journal:
    def __init__(self, work: Path, identity: Identity, keeps_all: bool, supply: Supply) -> None:
        self._work = work
        self._file = work / "checkpoint.json"
        self._identity = identity
        self._keeps_all = keeps_all
        self._supply = supply
        self.done = 0
        self._first = self._all = ""
        self._pending: list[Taken] = []
        self._measured = False
        self._next_checkpoint = 0.0

    def resume(self, diagnosis: _core.Diagnosis, notes: list[str]) -> Iterator[Arrays]:
        """Takes up an interrupted run on the same samples, if any. Returns those that are left."""
        samples = iter(self._supply)
        if self._file.exists():
            try:
                return self._take_up(self._read(), diagnosis, samples, notes)
            except _Unusable as reason:
                notes.append(f"an interrupted run was started over, since {reason}")
                samples = reason.samples or samples
        self._file.unlink(missing_ok=True)
        self._remove(lambda _: True)
        return samples

    def _read(self) -> _Checkpoint:
        try:
            saved = read_json(self._file, "checkpoint")
            state = base64.b64decode(saved["state"])
            if saved["sha256"] != hashlib.sha256(state).hexdigest():
                raise ValueError
            identity = dict(saved["identity"])
            checkpoint = _Checkpoint(state, int(saved["done"]), saved["first"], saved["all"])
        except (ValueError, LookupError, TypeError):
            raise _Unusable("its checkpoint is damaged, or from another release") from None
        for part, value in self._identity.items():
            if value is None:
                raise _Unusable(f"a change in {part} could not be seen")
            if identity.get(part) != value:
                raise _Unusable(f"{part} has changed")
        return checkpoint

    def _take_up(
        self,
        saved: _Checkpoint,
        diagnosis: _core.Diagnosis,
        samples: Iterator[Arrays],
        notes: list[str],
    ) -> Iterator[Arrays]:
        # The first sample is read ahead. If it differs, even an iterator can still start afresh.
        head = list(itertools.islice(samples, 1))
        if not head or digest(head[0]) != saved.first:
            raise _Unusable(_OTHER_SAMPLES, itertools.chain(head, samples))
        so_far = saved.first
        for sample in itertools.islice(samples, saved.done - 1):
            so_far = digest(sample, so_far)
        if so_far != saved.all and self._supply.reads_once:
            self._file.unlink()
            raise _core.InputError(
                f"the samples are not those of the interrupted run in {self._work.parent}, "
                "which is now dropped; run again"
            )
        if so_far != saved.all:
            raise _Unusable(_OTHER_SAMPLES, iter(self._supply))
        diagnosis.restore(saved.state)
        self.done, self._first, self._all = saved.done, saved.first, saved.all
        self._remove(lambda index: index >= saved.done)
        notes.append(f"resumed an interrupted run after {saved.done} samples")
        return samples

    def add(self, sample: Arrays, tensors: list[Taken] | bytes, diagnosis: _core.Diagnosis) -> None:
        """`tensors` may be the content of a piece that was written elsewhere."""
        self._all = digest(sample, self._all)
        self._first = self._first or self._all
        index, self.done = self.done, self.done + 1
        if not tensors or not (self._keeps_all or index in diagnosis.notable_samples()):
            return
        self._require_room(tensors)
        if isinstance(tensors, bytes):
            write_bytes(self._piece(index), tensors)
        else:
            self._pending = tensors  # Those of the last sample go straight into the trace.

    def checkpoint(self, diagnosis: _core.Diagnosis, saves_state: bool) -> None:
        """Call it when another sample is about to start."""
        if self._pending:
            write_piece(self._piece(self.done - 1), self._pending)
            self._pending = []
        if not (saves_state and self.done) or (start := time.monotonic()) < self._next_checkpoint:
            return
        state = diagnosis.save()
        saved = {
            "identity": self._identity,
            "done": self.done,
            "first": self._first,
            "all": self._all,
            "state": base64.b64encode(state).decode(),
            "sha256": hashlib.sha256(state).hexdigest(),
        }
        write_text(self._file, json.dumps(saved))
        if not self._keeps_all:
            notable = diagnosis.notable_samples()
            self._remove(lambda index: index not in notable)
        self._next_checkpoint = start + (time.monotonic() - start) * _WORK_PER_CHECKPOINT

    def write(self, recorder: Recorder, diagnosis: _core.Diagnosis) -> None:
        for index in range(self.done) if self._keeps_all else sorted(diagnosis.notable_samples()):
            if self._piece(index).exists():
                recorder.adopt(self._piece(index))
        for run in self._pending:
            recorder.add(run)

    def _piece(self, index: int) -> Path:
        return self._work / f"{index}.h5"

    def _remove(self, unwanted: Callable[[int], bool]) -> None:
        for file in self._work.iterdir():
            if file.suffix == ".partial" or (file.stem.isdigit() and unwanted(int(file.stem))):
                file.unlink()

    def _require_room(self, tensors: list[Taken] | bytes) -> None:
        if self._measured:
            return
        self._measured = True
        size = len(tensors) if isinstance(tensors, bytes) else sum(run.size() for run in tensors)
        count = self._supply.expected() or 1
        # All but the last are held twice while the trace is put together.
        if self._keeps_all:
            require_room(self._work.parent, size * (2 * count - self.done), "leave out --keep-all")
        else:
            require_room(self._work.parent, size * min(count, 2), "leave out --out")
