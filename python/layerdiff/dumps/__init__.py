"""Tensors that were recorded elsewhere."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from .. import _core
from .._files import readable
from .dump import Dump
from .numpy_files import Archive, as_array
from .trace import open_trace

if TYPE_CHECKING:
    from ..backends.live import Context

__all__ = ["Dump", "open_dump"]


def open_dump(source: object, stack: ExitStack, context: Context | None = None) -> Dump:
    """Open a dict of arrays, a file or a folder. `context` has the model, if there is one."""
    if isinstance(source, str | os.PathLike) and Path(source).is_dir():
        from ..qnn import output_tree

        if output_tree.result_folders(Path(source)):
            return output_tree.open_tree(Path(source), context)
        raise _core.InputError(
            f"the folder {source} has no Result_0; give the folder that qnn-net-run wrote"
        )
    if context:
        context.allow_only("this recorded target")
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
