"""Samples in a scratch file, so that those of an iterator can be read again without filling memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

from .. import _core
from ..contracts.backend import Arrays


class Spool:
    def __init__(self, file: Path, samples: Iterable[Arrays]) -> None:
        writer = _core.TraceWriter(file)
        for index, sample in enumerate(samples):
            writer.add_group(f"samples/{index}")
            for name, array in sample.items():
                writer.write(f"samples/{index}", name, array)
        writer.commit(durable=False)
        self._reader = _core.TraceReader(file)

    def __len__(self) -> int:
        return self._reader.samples()

    def __getitem__(self, index: int) -> Arrays:
        group = self._reader.group(f"samples/{index}")
        assert group
        return {name: group.read(name) for name in group.names()}

    def __iter__(self) -> Iterator[Arrays]:
        return map(self.__getitem__, range(len(self)))
