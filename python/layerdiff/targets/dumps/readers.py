"""Each reader returns None for a path that is not of its kind."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ... import _core
from ...common.files import first_bytes, is_hidden, natural
from ...contracts.dump import Dump, Readers
from ...contracts.live import Context
from ...tensor_files import polygraphy, safetensors_files
from ...tensor_files.numpy_files import Archive, read_npy
from ...tensor_files.trace import Trace

_HDF5_SIGNATURE = b"\x89HDF"
_ZIP_SIGNATURE = b"PK"
_POLYGRAPHY_START = re.compile(rb'\{\s*"lst":')


def read_trace(file: Path, context: Context | None) -> Dump | None:
    if first_bytes(file).startswith(_HDF5_SIGNATURE) or file.suffix.lower() in (".h5", ".hdf5"):
        return Trace(file).dump()
    return None


def read_npz(file: Path, context: Context | None) -> Dump | None:
    if not first_bytes(file).startswith(_ZIP_SIGNATURE) and file.suffix.lower() != ".npz":
        return None
    archive = Archive(file)
    dump = Dump.of(file.name, [_core.Recording(archive.names, archive.read)])
    dump.close = archive.close
    return dump


def read_safetensors(file: Path, context: Context | None) -> Dump | None:
    if file.suffix.lower() != ".safetensors":
        return None
    return Dump.of_readers(file.name, [safetensors_files.read(file)])


def read_polygraphy(file: Path, context: Context | None) -> Dump | None:
    """Polygraphy writes JSON under any extension."""
    if file.suffix.lower() != ".json" and not _POLYGRAPHY_START.match(first_bytes(file)):
        return None
    return _polygraphy_dump(file.name, [file], context)


def read_polygraphy_folder(folder: Path, context: Context | None) -> Dump | None:
    """`--save-outputs` writes a numbered file for each iteration, if its path has no extension."""
    files = sorted((file for file in folder.glob("*.json") if file.stem.isdecimal()), key=natural)
    return _polygraphy_dump(f"{folder.resolve().name}/", files, context) if files else None


def _polygraphy_dump(name: str, files: list[Path], context: Context | None) -> Dump:
    runner = context.options.get("runner") if context else None
    dump = Dump.of_readers(name, [x for file in files for x in polygraphy.read(file, runner)])
    dump.options = ("runner",)
    return dump


def read_npy_folder(folder: Path, context: Context | None) -> Dump | None:
    """A file's path is its tensor's name, unless numbered subfolders hold one sample each."""
    tensors = set(context.model.computed) | set(context.names) if context else set()
    whole = _npy_files(folder, tensors)
    if not whole:
        return None
    numbered = (x for x in folder.iterdir() if x.name[-1].isdigit() and "." not in x.name)
    parts = list(filter(None, (_npy_files(x, tensors) for x in sorted(numbered, key=natural))))
    strays = len(whole) - sum(map(len, parts))
    are_alike = all(part.keys() == parts[0].keys() for part in parts)
    have_the_names = tensors.isdisjoint(whole) and any(tensors & part.keys() for part in parts)
    if not ((are_alike and strays == 0) or have_the_names):
        parts = [whole]
    elif strays > 0 and context:
        context.notes.append(
            f"the numbered folders of {folder} are its samples; other .npy files were left out"
        )
    return Dump.of_readers(f"{folder.resolve().name}/", parts)


def _npy_files(root: Path, tensors: set[str]) -> Readers:
    """A hidden file counts only if it has the name of one of `tensors`."""
    readers: dict[str, Callable[[], NDArray[Any]]] = {}
    for file in sorted(root.rglob("*"), key=natural):
        path = file.relative_to(root)
        if file.suffix.lower() == ".npy" and not file.is_dir():
            name = path.with_suffix("").as_posix()
            if name in tensors or not any(map(is_hidden, path.parts)):
                readers[name] = partial(read_npy, file)
    return readers
