"""Tensors that were recorded elsewhere."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, cast

from .. import _core, _extras
from .._files import readable
from . import tensor_files
from .dump import Dump
from .numpy_files import Archive, as_array
from .trace import Trace

if TYPE_CHECKING:
    from ..backends.live import Context

__all__ = ["Dump", "open_dump"]


def open_dump(source: object, stack: ExitStack, context: Context | None = None) -> Dump:
    """Open a dict of arrays, a file or a folder. `context` has the model, if there is one."""
    if isinstance(source, Dump):
        dump = source
    elif isinstance(source, Mapping):
        arrays = {
            str(name): as_array(x, f"the recorded tensor '{name}'") for name, x in source.items()
        }
        dump = Dump.of_arrays("recorded arrays", arrays)
    elif not isinstance(source, str | os.PathLike):
        raise _core.InputError(
            f"a target is a backend's name, a path, a Backend or a dict of arrays, not {type(source).__name__}"
        )
    elif Path(source).is_dir():
        dump = _open_folder(Path(source), context)
    else:
        dump = _open_file(readable(source, "recorded target"), stack, context)
    if context:
        context.allow_only("this recorded target", *dump.options)
    return dump


def _open_folder(folder: Path, context: Context | None) -> Dump:
    from ..qnn import output_tree

    if samples := tensor_files.npy_folder(folder):
        return Dump.of_readers(f"{folder.resolve().name}/", samples)
    if output_tree.result_folders(folder):
        return output_tree.open_tree(folder, context)
    raise _core.InputError(
        f"the folder {folder} has neither .npy files nor a Result_0 from qnn-net-run"
    )


def _open_file(file: Path, stack: ExitStack, context: Context | None) -> Dump:
    with file.open("rb") as stream:
        head = stream.read(12)
    suffix = file.suffix.lower()
    if head.startswith(b"\x89HDF") or suffix in (".h5", ".hdf5"):
        return Trace(file).dump()
    if head.startswith(b"PK") or suffix == ".npz":
        archive = stack.enter_context(Archive(file))
        return Dump.of(file.name, [_core.Recording(archive.names, archive.read)])
    if suffix == ".safetensors":
        return Dump.of_readers(file.name, [tensor_files.safetensors(file)])
    if suffix == ".json":
        dump = Dump.of_readers(
            file.name,
            tensor_files.polygraphy(file, context.options.get("runner") if context else None),
        )
        dump.options = ("runner",)
        return dump
    if head[8:10] == b"ED" or suffix in (".etdp", ".etdump"):
        return cast(
            Dump, _extras.load("layerdiff.pytorch.etdump", "executorch").open_etdump(file, context)
        )
    raise _core.InputError(
        f"{file} is neither a trace nor an .npz, .safetensors, Polygraphy or ETDump file"
    )
