"""Handing tensors to another process through shared memory.

One side writes them to a scratch file, one after the other, and the other maps that file. So the
system's cache is the only copy, and a run that is too large for memory still works.
"""

from __future__ import annotations

import itertools
import math
import mmap
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  # It registers the names of the small types.
import numpy as np
from numpy.typing import NDArray

from .. import _core
from ..common import system
from ..contracts.backend import Sink
from ..tensor_files.numpy_files import as_array

Index = dict[str, tuple[str, list[int], int]]
"""Each tensor's type, shape and offset in the file, by its name."""

_ALIGNMENT = 64
_SMALLEST_MAPPED = 1 << 16


@contextmanager
def writing(path: Path, index: Index) -> Iterator[Sink]:
    """Gives a sink that fills `index`. A file that exists is written over, which reuses its pages."""

    def sink(name: str, value: NDArray[Any]) -> None:
        array = as_array(value, f"the tensor '{name}'")
        array = array.astype(array.dtype.newbyteorder("="), order="C", copy=False)
        with _as_input_error(path):
            stream.write(bytes(-stream.tell() % _ALIGNMENT))
            index[name] = (array.dtype.name, list(array.shape), stream.tell())
            stream.write(array.reshape(-1).view(np.uint8).data)

    with _as_input_error(path):
        stream = path.open("r+b" if path.exists() else "wb")
    try:
        yield sink
    finally:
        with _as_input_error(path):
            stream.close()


@contextmanager
def _as_input_error(path: Path) -> Iterator[None]:
    """A full disk is not the target's fault."""
    try:
        yield
    except OSError as error:
        raise _core.InputError(
            f"cannot write the tensors to {path.parent}: {error.strerror}; make room, or set TMPDIR"
        ) from None


class Received:
    """The tensors of one file. It lives for as long as one of them does."""

    def __init__(self, path: Path, index: Index) -> None:
        self._index = index
        self._memory: mmap.mmap | bytes = b""
        if path.stat().st_size:  # An empty file cannot be mapped.
            with path.open("rb") as stream:
                self._memory = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)

    def read(self, name: str) -> NDArray[Any]:
        dtype, shape, offset = self._index[name]
        array = np.frombuffer(self._memory, dtype, math.prod(shape), offset)
        if array.nbytes < _SMALLEST_MAPPED:
            return array.reshape(shape).copy()
        weakref.finalize(array, self._let_go, offset, array.nbytes).atexit = False
        return array.reshape(shape)

    def _let_go(self, offset: int, size: int) -> None:
        """Otherwise this process would seem to grow with every tensor that it has read."""
        assert isinstance(self._memory, mmap.mmap)
        system.release_pages(self._memory, offset, size)

    def recording(self) -> _core.Recording:
        return _core.Recording(list(self._index), self.read)


class Mailbox:
    """The files in which the taps of one child arrive.

    Fresh pages cost more than the copy into them. So the file of the run with the most taps is
    kept, and used again once nothing reads it.
    """

    def __init__(self, folder: Path) -> None:
        self._new_files = (folder / f"taps{number}.bin" for number in itertools.count())
        self._kept = next(self._new_files)
        self._most_taps = 0
        self._reader: weakref.ref[Received] | None = None
        self._spent: list[Path] = []

    def file_for(self, taps: int) -> Path:
        if taps < self._most_taps:
            return next(self._new_files)
        self._most_taps = taps
        if self._reader and self._reader():
            self._discard(self._kept)
            self._kept, self._reader = next(self._new_files), None
        return self._kept

    def take(self, file: Path, index: Index) -> _core.Recording:
        received = Received(file, index)
        if file == self._kept:
            self._reader = weakref.ref(received)
        else:
            self._discard(file)
        return received.recording()

    def _discard(self, file: Path) -> None:
        """Its content lives on for as long as it is mapped."""
        self._spent = [x for x in (*self._spent, file) if not system.remove_unless_held(x)]
