"""Runs in and out of trace files. docs/formats.md gives the layout."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from .. import _core
from .dump import Dump


def _taps(sample: int, first_node: int) -> str:
    return f"samples/{sample}/taps" + (f"@{first_node}" if first_node else "")


class Recorder:
    """Writes a trace, which appears only on `commit`."""

    def __init__(self, path: Path) -> None:
        self._writer = _core.TraceWriter(path)
        self._batches: list[list[int]] = []
        self._fallen_back: dict[str, str] = {}

    def add(self, inputs: Mapping[str, NDArray[Any]], observation: _core.Observation) -> None:
        sample = len(self._batches)
        self._copy(f"samples/{sample}/inputs", _core.Recording(list(inputs), inputs.__getitem__))
        starts = [0] + [batch.first_node for batch in observation.tapped[1:]]
        for start, batch in zip(starts, observation.tapped, strict=True):
            self._copy(_taps(sample, start), batch.recording)
        if observation.untapped:
            self._copy(f"samples/{sample}/outputs", observation.untapped)
        self._batches.append(starts)
        self._fallen_back.update(observation.fallen_back)

    def _copy(self, group: str, recording: _core.Recording) -> None:
        self._writer.add_group(group)
        for name in recording.names():
            self._writer.write(group, name, recording.read(name))

    def commit(
        self, graph: _core.Graph, converted: _core.Graph | None, environment: dict[str, Any]
    ) -> None:
        self._writer.write_text("graph", graph.document()[0])
        if converted:
            text, tensors = converted.document()
            self._writer.write_text("target_graph", text)
            for key, tensor in tensors.items():
                if tensor is not None:
                    self._writer.write("target_tensors", key, tensor)
        self._writer.write_text("batches", json.dumps(self._batches))
        self._writer.write_text(
            "environment", json.dumps({**environment, "fallen_back": self._fallen_back})
        )
        self._writer.commit()

    def __enter__(self) -> Recorder:
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.discard()


def open_trace(file: Path) -> Dump:
    reader = _core.TraceReader(file)

    def group(name: str) -> _core.Recording:
        found = reader.group(name)
        if found is None:
            raise _core.InputError(f"the trace {file} lacks {name}; capture it again")
        return found

    def observation(sample: int) -> _core.Observation:
        inputs = group(f"samples/{sample}/inputs")
        batches = [
            _core.Batch(start, Dump.merged([inputs, group(_taps(sample, start))]))
            for start in starts[sample]
        ]
        found = _core.Observation(batches, reader.group(f"samples/{sample}/outputs"))
        found.fallen_back = dump.environment.get("fallen_back", {})
        return found

    if reader.samples() == 0:
        raise _core.InputError(f"the trace {file} holds no sample: its target failed")
    weights = reader.group("target_tensors")
    tensors = {key: weights.read(key) for key in weights.names()} if weights else {}
    try:
        starts = [
            [int(start) for start in sample] for sample in json.loads(reader.read_text("batches"))
        ]
        dump = Dump(
            file.name, len(starts), observation, dict(json.loads(reader.read_text("environment")))
        )
        dump.structure = _core.Graph(reader.read_text("graph").decode(), {})
        if converted := reader.read_text("target_graph"):
            dump.graph = _core.Graph(converted.decode(), tensors)
    except (ValueError, TypeError) as error:
        raise _core.InputError(f"the trace {file} is damaged ({error}); capture it again") from None
    return dump
