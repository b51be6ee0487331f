"""Tensors that were recorded elsewhere."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import ExitStack

from .. import _core
from .._files import readable
from .dump import Dump
from .numpy_files import Archive, as_array
from .trace import open_trace

__all__ = ["Dump", "open_dump"]


def open_dump(source: object, stack: ExitStack) -> Dump:
    """Open a dict of arrays, an .npz file or a trace."""
    if isinstance(source, Mapping):
        arrays = {
            str(name): as_array(x, f"the recorded tensor '{name}'") for name, x in source.items()
        }
        return Dump.of("recorded arrays", _core.Recording(list(arrays), arrays.__getitem__))
    if not isinstance(source, str | os.PathLike):
        raise _core.InputError(
            f"a target is a backend's name, a path, a Backend or a dict of arrays, not {type(source).__name__}"
        )
    file = readable(source, "recorded target")
    with file.open("rb") as stream:
        head = stream.read(4)
    if head == b"\x89HDF" or file.suffix.lower() in (".h5", ".hdf5"):
        return open_trace(file)
    if head.startswith(b"PK") or file.suffix.lower() == ".npz":
        archive = stack.enter_context(Archive(file))
        return Dump.of(file.name, _core.Recording(archive.names, archive.read))
    raise _core.InputError(f"{file} is neither a trace nor an .npz file of tensors by name")
