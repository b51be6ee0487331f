"""Runs in and out of trace files. docs/formats.md gives the layout."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from .. import _core
from ..contracts.dump import Dump, recording_of


def _taps(sample: int, first_node: int) -> str:
    return f"samples/{sample}/taps" + (f"@{first_node}" if first_node else "")


@dataclass
class Taken:
    """What a target gave on one sample, or on one step of it."""

    inputs: Mapping[str, NDArray[Any]]
    observation: _core.Observation
    sample: int
    step: int | None = None

    def size(self) -> int:
        recordings = [batch.recording for batch in self.observation.tapped]
        return sum(x.read(name).nbytes for x in recordings for name in x.names())


_LAYOUT_HINTS = ("maybe_channel_last", "in_own_layout")


class Recorder:
    """Writes a trace, which appears only on `commit`."""

    def __init__(self, path: Path) -> None:
        self.writer = _core.TraceWriter(path)
        self.sessions: list[dict[str, Any]] = []
        self.models = 0
        self._batches: list[list[int]] = []
        self._origins: list[tuple[int, int | None]] = []
        self._excuses: dict[str, dict[str, str]] = {"fallen_back": {}, "opaque": {}}
        self._layouts: dict[str, set[str]] = {key: set() for key in _LAYOUT_HINTS}

    def __len__(self) -> int:
        return len(self._batches)

    def add(self, taken: Taken) -> None:
        sample, observation = len(self), taken.observation
        self._copy(f"samples/{sample}/inputs", recording_of(taken.inputs))
        starts = [0] + [batch.first_node for batch in observation.tapped[1:]]
        for start, batch in zip(starts, observation.tapped, strict=True):
            self._copy(_taps(sample, start), batch.recording)
        if observation.untapped:
            self._copy(f"samples/{sample}/outputs", observation.untapped)
        self._batches.append(starts)
        self._origins.append((taken.sample, taken.step))
        for key, reasons in self._excuses.items():
            reasons.update(getattr(observation, key))
        for key, names in self._layouts.items():
            names.update(getattr(observation, key))

    def adopt(self, file: Path) -> None:
        """Adds the samples of another trace."""
        trace = Trace(file)
        for index in range(trace.count):
            self.add(trace.taken(index))

    def _copy(self, group: str, recording: _core.Recording) -> None:
        self.writer.add_group(group)
        for name in recording.names():
            self.writer.write(group, name, recording.read(name))

    def commit(
        self,
        graph: _core.Graph | None = None,
        converted: _core.Graph | None = None,
        environment: Mapping[str, Any] | None = None,
    ) -> None:
        if graph:
            self.writer.write_text("graph", graph.document()[0])
        if converted:
            text, tensors = converted.document()
            self.writer.write_text("target_graph", text)
            for key, tensor in tensors.items():
                if tensor is not None:
                    self.writer.write("target_tensors", key, tensor)
        layouts = {key: sorted(names) for key, names in self._layouts.items() if names}
        texts = {
            "batches": self._batches,
            "origins": self._origins,
            "sessions": self.sessions,
            "environment": {**(environment or {}), **self._excuses, **layouts},
        }
        for name, content in texts.items():
            self.writer.write_text(name, json.dumps(content))
        self.writer.commit()

    def __enter__(self) -> Recorder:
        return self

    def __exit__(self, *_: object) -> None:
        self.writer.discard()


class Trace:
    def __init__(self, file: Path) -> None:
        self.file = file
        self.reader = _core.TraceReader(file)
        if self.reader.samples() == 0:
            raise _core.InputError(
                f"the trace {file} holds no sample: its target failed, or was never run"
            )
        try:
            self._starts = [[int(x) for x in starts] for starts in self.document("batches")]
            self.count = len(self._starts)
            self.environment = dict(self.document("environment"))
            origins = self.document("origins") or [(i, None) for i in range(self.count)]
            self.origins = [(int(sample), step) for sample, step in origins]
        except (ValueError, TypeError) as error:
            raise self.damaged(error) from None

    def damaged(self, error: Exception) -> _core.InputError:
        if isinstance(error, _core.InputError):
            return error
        return _core.InputError(f"the trace {self.file} is damaged ({error!r}); capture it again")

    def document(self, name: str) -> Any:
        return json.loads(self.reader.read_text(name) or "null")

    def group(self, name: str) -> _core.Recording:
        found = self.reader.group(name)
        if found is None:
            raise _core.InputError(f"the trace {self.file} lacks {name}; capture it again")
        return found

    def inputs(self, index: int) -> dict[str, NDArray[Any]]:
        inputs = self.group(f"samples/{index}/inputs")
        return {name: inputs.read(name) for name in inputs.names()}

    def taken(self, index: int) -> Taken:
        return Taken(self.inputs(index), self._observation(index, []), *self.origins[index])

    def _observation(self, index: int, beside: list[_core.Recording]) -> _core.Observation:
        """The tensors in `beside` are added to each batch of taps."""
        batches = [
            _core.Batch(start, Dump.merged([*beside, self.group(_taps(index, start))]))
            for start in self._starts[index]
        ]
        found = _core.Observation(batches, self.reader.group(f"samples/{index}/outputs"))
        found.fallen_back = self.environment.get("fallen_back", {})
        found.opaque = self.environment.get("opaque", {})
        for key in _LAYOUT_HINTS:
            setattr(found, key, set(self.environment.get(key, ())))
        return found

    def dump(self, indices: list[int] | None = None) -> Dump:
        chosen = indices or range(self.count)

        def observation(position: int) -> _core.Observation:
            index = chosen[position]
            return self._observation(index, [self.group(f"samples/{index}/inputs")])

        dump = Dump(self.file.name, len(chosen), observation, self.environment)
        weights = self.reader.group("target_tensors")
        tensors = {key: weights.read(key) for key in weights.names()} if weights else {}
        try:
            if structure := self.reader.read_text("graph"):
                dump.structure = _core.Graph(structure.decode(), {})
            if converted := self.reader.read_text("target_graph"):
                dump.graph = _core.Graph(converted.decode(), tensors)
        except ValueError as error:
            raise self.damaged(error) from None
        return dump
